// Does with the C++ client what each line of its input says, and answers with a
// line. drivers.py has the commands, and the same for the Python client.

#include <algorithm>
#include <iostream>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "common/status_macros.h"
#include "remul/client.h"

namespace remul {
namespace {

Array Full(const Dims& shape, float value) {
  Array array = Array::Create(DType::kF32, shape).value();
  std::fill_n(array.data<float>(), array.elements(), value);
  return array;
}

absl::Status Check(const Array& array, float value) {
  if (std::count(array.data<float>(), array.data<float>() + array.elements(),
                 value) == array.elements())
    return absl::OkStatus();
  return absl::InternalError("wrong");
}

class Driver {
 public:
  absl::Status Run(std::istringstream words) {
    std::string command;
    words >> command;
    if (command == "connect") {
      std::string transport;
      std::string address;
      ConnectOptions options;
      words >> transport >> address >> options.socket;
      options.transport =
          transport == "grpc" ? Transport::kGrpc : Transport::kLocal;
      REMUL_ASSIGN_OR_RETURN(client_, Client::Connect(address, options));
      return absl::OkStatus();
    }
    int64_t size = 0;
    words >> size;
    if (command == "multiply") return Multiply(size);
    if (command == "many") return Many(size);
    if (command == "submit") {
      futures_.push_back(client_->Submit(two_, two_));
    } else if (command == "wait") {
      for (auto& future : std::exchange(futures_, {})) {
        REMUL_ASSIGN_OR_RETURN(const MatmulResult result, future.get());
        REMUL_RETURN_IF_ERROR(Check(result.array, 4));
      }
    } else if (command == "put") {
      REMUL_ASSIGN_OR_RETURN(tensor_, client_->Put(Full({size, kWidth}, 2)));
    } else if (command == "drop") {
      tensor_.reset();
    } else if (command == "replace") {
      const Array values = Full({size, kWidth}, 2);
      tensor_.reset();
      REMUL_ASSIGN_OR_RETURN(tensor_, client_->Put(values));
    } else if (command == "read") {
      REMUL_ASSIGN_OR_RETURN(const Array values, tensor_->Read());
      return Check(values, 2);
    } else if (command == "fill") {
      out_ = Full({size, kWidth}, 7);
      return client_
          ->Matmul(Full({size, 1}, 2), Full({1, kWidth}, 3),
                   {.out = out_.view()})
          .status();
    } else if (command == "untouched") {
      return Check(out_, 7);
    } else {
      return absl::UnimplementedError(command);
    }
    return absl::OkStatus();
  }

 private:
  static constexpr int64_t kWidth = 256;

  absl::Status Multiply(int64_t rows) {
    REMUL_ASSIGN_OR_RETURN(
        const MatmulResult result,
        client_->Matmul(Full({rows, kWidth}, 2), Full({kWidth, 3}, 3)));
    return Check(result.array, 6 * kWidth);
  }

  absl::Status Many(int64_t count) {
    REMUL_ASSIGN_OR_RETURN(const RemoteTensor w,
                           client_->Put(Full({4, 4}, 1), {.name = "w"}));
    std::vector<Array> rows;
    std::vector<Product> products;
    products.reserve(count);
    for (int i = 0; i < count; ++i)
      products.push_back(
          {rows.emplace_back(Full({1, 4}, static_cast<float>(i))), w});
    REMUL_ASSIGN_OR_RETURN(const auto results, client_->MatmulMany(products));
    for (int i = 0; i < count; ++i)
      REMUL_RETURN_IF_ERROR(
          Check(results.at(i).array, static_cast<float>(4 * i)));
    return absl::OkStatus();
  }

  const Array two_ = Full({1, 1}, 2);
  std::optional<Client> client_;
  std::optional<RemoteTensor> tensor_;
  std::vector<std::future<absl::StatusOr<MatmulResult>>> futures_;
  Array out_;
};

}  // namespace
}  // namespace remul

int main() {
  remul::Driver driver;
  for (std::string line; std::getline(std::cin, line);)
    std::cout << driver.Run(std::istringstream(line)) << '\n' << std::flush;
}

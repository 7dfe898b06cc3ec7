#ifndef REMUL_CLIENT_CPP_TRANSPORT_LOCAL_REPLY_READER_H_
#define REMUL_CLIENT_CPP_TRANSPORT_LOCAL_REPLY_READER_H_

#include <google/protobuf/io/coded_stream.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "client/cpp/request/exchange.h"

namespace remul::internal {

// Reads answers to Execute into one message. Those of a serving loop differ
// only in their report, and the rest, which costs most, is then left as it is.
class ReplyReader {
 public:
  // The response, without its id, until the next call. The caller may change
  // only its report. Null unless `frame` is an id, results and a report, in
  // that order.
  v1::LocalResponse* Read(std::string_view frame) {
    google::protobuf::io::CodedInputStream input(
        reinterpret_cast<const uint8_t*>(frame.data()), Size(frame));
    const auto rest = [&] { return frame.substr(input.CurrentPosition()); };
    int size = 0;
    // Steps into the field `number` if that is next.
    const auto enter = [&](int number) {
      return input.ExpectTag(BytesTag(number)) &&
             input.ReadVarintSizeAsInt(&size);
    };
    uint64_t id = 0;
    if (!input.ExpectTag(NumberTag(v1::LocalResponse::kIdFieldNumber)) ||
        !input.ReadVarint64(&id) ||
        !enter(v1::LocalResponse::kExecuteFieldNumber) || size != Size(rest()))
      return nullptr;
    std::string_view results = rest();
    while (enter(v1::ExecuteResponse::kResultsFieldNumber)) input.Skip(size);
    results.remove_suffix(rest().size());
    if (!enter(v1::ExecuteResponse::kReportFieldNumber) || size != Size(rest()))
      return nullptr;

    v1::ExecuteResponse& execute = *response_.mutable_execute();
    if (results != results_) {
      results_ = results;
      if (!execute.ParseFromArray(results.data(), Size(results))) {
        *this = {};
        return nullptr;
      }
    }
    return execute.mutable_report()->ParseFromArray(rest().data(), size)
               ? &response_
               : nullptr;
  }

 private:
  static int Size(std::string_view bytes) {
    return static_cast<int>(bytes.size());
  }

  v1::LocalResponse response_;
  // The bytes of its results.
  std::string results_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_TRANSPORT_LOCAL_REPLY_READER_H_

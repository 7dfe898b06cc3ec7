#include "client/blas/precision.h"

#include <cstdio>
#include <cstdlib>
#include <string>

#include "absl/strings/ascii.h"

namespace remul::blas {
namespace {

Precision ReadPrecision() {
  const char* const text = std::getenv("REMUL_BLAS_PRECISION");
  const std::string word = absl::AsciiStrToLower(
      absl::StripAsciiWhitespace(text != nullptr ? text : ""));
  if (word == "emulated") return Precision::kEmulated;
  if (!word.empty() && word != "full") {
    std::fputs(
        "remul: REMUL_BLAS_PRECISION is ignored; it must be full or emulated\n",
        stderr);
  }
  return Precision::kFull;
}

}  // namespace

Precision PrecisionOf(Type type) {
  static const Precision kAsked = ReadPrecision();
  return type == Type::kS ? kAsked : Precision::kFull;
}

}  // namespace remul::blas

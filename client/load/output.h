#ifndef REMUL_CLIENT_LOAD_OUTPUT_H_
#define REMUL_CLIENT_LOAD_OUTPUT_H_

// The formats of docs/load.md.

#include <string>

#include "client/load/runner.h"

namespace remul::load {

std::string ToTable(const Results& results);
std::string ToCsv(const Results& results);
std::string ToJson(const Results& results);

}  // namespace remul::load

#endif  // REMUL_CLIENT_LOAD_OUTPUT_H_

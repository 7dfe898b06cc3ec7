#ifndef REMUL_TESTS_FUZZ_RIG_H_
#define REMUL_TESTS_FUZZ_RIG_H_

#include <array>
#include <memory>
#include <string>

#include "server/service/service.h"

namespace remul::server {

// Aborts, which is a finding, unless `holds`.
void Require(bool holds, const char* what);

// A small server on the CPU, which all of a fuzzer's inputs share.
struct FuzzRig {
  static constexpr int64_t kRegionBytes = 16384;

  static FuzzRig& Get();
  FuzzRig();

  // Handles cannot be guessed, so an input has 32 R's for that of a region.
  static std::string WithRegion(std::string input, const std::string& handle);

  // Deletes the names, and requires that every budget then comes back.
  void Reset();

  const std::array<std::unique_ptr<Device>, 2> devices;
  const std::unique_ptr<Store> store;
  Scheduler scheduler;
  Service service;
  const UniqueFd memfd;
};

}  // namespace remul::server

#endif  // REMUL_TESTS_FUZZ_RIG_H_

#ifndef REMUL_SERVER_DAEMON_QUANTITY_H_
#define REMUL_SERVER_DAEMON_QUANTITY_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

// Numbers as flags and files spell them. Each function gives nothing for text
// that it cannot take whole, or that overflows.
namespace remul::server {

// 100000, 100_000, 0x10, 0o20 or 0b10. Leading zeros mean nothing.
std::optional<int64_t> ParseInteger(const std::string& text);

// Bytes: an integer, 8e9, or a number with a unit, such as 500MB or 1.5 GiB,
// rounded to the nearest byte.
std::optional<int64_t> ParseSize(const std::string& text);

// Whole milliseconds: an integer, or a time such as 250ms, 1.5s or 1h30m.
std::optional<std::chrono::milliseconds> ParseTime(const std::string& text);

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_QUANTITY_H_

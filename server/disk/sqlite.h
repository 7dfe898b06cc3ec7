#ifndef REMUL_SERVER_DISK_SQLITE_H_
#define REMUL_SERVER_DISK_SQLITE_H_

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "absl/status/statusor.h"

struct sqlite3;
struct sqlite3_stmt;

namespace remul::server {

// One SQLite database, for one thread at a time. An error is RESOURCE_EXHAUSTED
// if the disk is full, DATA_LOSS if the file is damaged, and else INTERNAL.
class Database {
 public:
  struct Blob {
    std::string_view bytes;
  };
  // Null, an integer, text or bytes. It must outlive its statement.
  using Parameter =
      std::variant<std::monostate, int64_t, std::string_view, Blob>;

  class Rows {
   public:
    // False after the last.
    absl::StatusOr<bool> Next();
    // Null is 0.
    int64_t Integer(int column) const;
    // Text or a blob, until Next.
    std::string_view Bytes(int column) const;

   private:
    friend class Database;
    struct Finalize {
      void operator()(sqlite3_stmt* statement) const;
    };

    std::unique_ptr<sqlite3_stmt, Finalize> statement_;
  };

  // Makes the file if there is none.
  static absl::StatusOr<Database> Open(const std::string& path);

  // Each takes one statement.
  absl::StatusOr<Rows> Query(const char* sql,
                             std::initializer_list<Parameter> parameters = {});
  absl::Status Run(const char* sql,
                   std::initializer_list<Parameter> parameters = {});
  // The first value of the first row, or 0 if there is no row.
  absl::StatusOr<int64_t> Integer(
      const char* sql, std::initializer_list<Parameter> parameters = {});

  // Runs statements that have no parameters.
  absl::Status RunScript(const char* sql);

 private:
  struct Close {
    void operator()(sqlite3* connection) const;
  };

  std::unique_ptr<sqlite3, Close> connection_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_DISK_SQLITE_H_

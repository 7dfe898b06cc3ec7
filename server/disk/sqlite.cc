#include "server/disk/sqlite.h"

#include <sqlite3.h>

#include "common/status_macros.h"

namespace remul::server {
namespace {

absl::Status StatusOf(int code) {
  switch (code) {
    case SQLITE_OK:
    case SQLITE_ROW:
    case SQLITE_DONE:
      return absl::OkStatus();
    case SQLITE_FULL:
      return absl::ResourceExhaustedError("the disk is full");
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
      return absl::DataLossError(sqlite3_errstr(code));
    default:
      return absl::InternalError(sqlite3_errstr(code));
  }
}

int Bind(sqlite3_stmt* statement, int index, const Database::Parameter& value) {
  if (const auto* integer = std::get_if<int64_t>(&value))
    return sqlite3_bind_int64(statement, index, *integer);
  if (const auto* text = std::get_if<std::string_view>(&value))
    return sqlite3_bind_text64(statement, index, text->data(), text->size(),
                               SQLITE_STATIC, SQLITE_UTF8);
  if (const auto* blob = std::get_if<Database::Blob>(&value))
    return sqlite3_bind_blob64(statement, index,
                               blob->bytes.empty() ? "" : blob->bytes.data(),
                               blob->bytes.size(), SQLITE_STATIC);
  return sqlite3_bind_null(statement, index);
}

}  // namespace

void Database::Rows::Finalize::operator()(sqlite3_stmt* statement) const {
  sqlite3_finalize(statement);
}

absl::StatusOr<bool> Database::Rows::Next() {
  const int code = sqlite3_step(statement_.get());
  REMUL_RETURN_IF_ERROR(StatusOf(code));
  return code == SQLITE_ROW;
}

int64_t Database::Rows::Integer(int column) const {
  return sqlite3_column_int64(statement_.get(), column);
}

std::string_view Database::Rows::Bytes(int column) const {
  const void* data = sqlite3_column_blob(statement_.get(), column);
  return {static_cast<const char*>(data),
          static_cast<size_t>(sqlite3_column_bytes(statement_.get(), column))};
}

void Database::Close::operator()(sqlite3* connection) const {
  sqlite3_close(connection);
}

absl::StatusOr<Database> Database::Open(const std::string& path) {
  sqlite3* connection = nullptr;
  const int code = sqlite3_open_v2(
      path.c_str(), &connection,
      SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX,
      nullptr);
  Database database;
  database.connection_.reset(connection);
  REMUL_RETURN_IF_ERROR(StatusOf(code));
  return database;
}

absl::StatusOr<Database::Rows> Database::Query(
    const char* sql, std::initializer_list<Parameter> parameters) {
  sqlite3_stmt* statement = nullptr;
  REMUL_RETURN_IF_ERROR(StatusOf(
      sqlite3_prepare_v2(connection_.get(), sql, -1, &statement, nullptr)));
  Rows rows;
  rows.statement_.reset(statement);
  int index = 0;
  for (const Parameter& parameter : parameters)
    REMUL_RETURN_IF_ERROR(StatusOf(Bind(statement, ++index, parameter)));
  return rows;
}

absl::Status Database::Run(const char* sql,
                           std::initializer_list<Parameter> parameters) {
  return Integer(sql, parameters).status();
}

absl::StatusOr<int64_t> Database::Integer(
    const char* sql, std::initializer_list<Parameter> parameters) {
  REMUL_ASSIGN_OR_RETURN(Rows rows, Query(sql, parameters));
  REMUL_ASSIGN_OR_RETURN(const bool found, rows.Next());
  return found ? rows.Integer(0) : 0;
}

absl::Status Database::RunScript(const char* sql) {
  return StatusOf(
      sqlite3_exec(connection_.get(), sql, nullptr, nullptr, nullptr));
}

}  // namespace remul::server

// Bad requests get a status that names the field and the value, and the daemon
// goes on serving.

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "google/protobuf/unknown_field_set.h"
#include "tests/integration/daemon_rig.h"

namespace remul {
namespace {

using absl::Substitute;
using server::Filled;

struct BadCase {
  // $2x2 and $2x3 stand for good tensors of f32, $f16 and the like for 2x2 ones
  // of that type, $row for f32[2], and $R for a region of 4096 bytes.
  const char* request;
  const char* message;
  absl::StatusCode code = absl::StatusCode::kInvalidArgument;
};

constexpr auto kExhausted = absl::StatusCode::kResourceExhausted;
constexpr auto kNotFound = absl::StatusCode::kNotFound;
constexpr auto kPrecondition = absl::StatusCode::kFailedPrecondition;

// clang-format off
constexpr BadCase kBadCases[] = {
    {"", "ops has 0 entries"},
    {"ops {}", "ops[0].kind is missing"},
    {"ops { gemm { a { $2x2 } } }", "ops[0].gemm.b.source is missing"},
    {"ops { gemm { a { data: 'abcd' } } }", "ops[0].gemm.a.layout is missing"},
    {"ops { gemm { a { layout { data_type: 1 shape: [2, -3] } data: '' } } }",
     "ops[0].gemm.a.layout.shape[1] is -3"},
    {"ops { gemm { a { layout { data_type: 1 shape: [4294967296, 4294967296] } data: '' } } }",
     "a.layout.shape is [4294967296, 4294967296]"},
    {"ops { gemm { a { layout { data_type: 1 shape: [1, 1] } data: 'abc' } } }", "a.data has 3 bytes"},
    {"ops { gemm { a { layout { data_type: 1 shape: [1, 1] } data: 'abcde' } } }", "a.data has 5 bytes"},
    {"ops { gemm { a { layout { data_type: 99 shape: [1, 1] } data: 'abcd' } } }", "a.layout.data_type is 99"},
    {"ops { gemm { a { layout { data_type: 257 shape: [1, 1] } data: 'abcd' } } }", "a.layout.data_type is 257"},
    {"ops { gemm { a { layout { shape: [1, 1] } data: 'abcd' } } }", "a.layout.data_type is 0"},
    {"ops { copy { source { layout { data_type: 1 shape: [1,1,1,1,1,1,1,1,1] } data: 'abcd' } } }",
     "source.layout.shape has 9 axes", kExhausted},
    {"ops { gemm { a { layout { data_type: 1 shape: 1 } data: 'abcd' } b { $2x2 } } }", "a has the shape [1]"},
    {"ops { gemm { a { $2x3 } b { $2x2 } } }", "b has the shape [2, 2] and a has [2, 3]"},
    {"ops { gemm { a { layout { data_type: 1 shape: [2, 1, 1] } $R } b { layout { data_type: 1 shape: [3, 1, 1] } $R } } }",
     "batch axes do not broadcast"},
    {"ops { gemm { a { $2x2 } b { layout { data_type: 2 shape: [2, 2] } $R } } }", "b is f64 but a is f32"},
    {"ops { gemm { a { $2x2 } b { $2x2 } output_type: 3 } }", "output_type is f16"},
    {"ops { gemm { a { $2x2 } b { $2x2 } op_b: 9 } }", "op_b is 9"},
    {"ops { gemm { a { $2x2 } b { $2x2 } alpha { imag: 2 } } }", "alpha.imag is 2"},
    {"ops { gemm { a { $2x2 } b { $2x2 } beta { real: 2 } } }", "beta is 2 but there is no c"},
    {"ops { gemm { a { $2x2 } b { $2x2 } c { $2x3 } } }", "c.shape is [2, 3]"},
    {"ops { gemm { a { $2x2 } b { $2x2 } } } device: 5", "device is 5"},
    {"ops { copy { source { op_output { op: 1 } } } } ops { copy { source { $2x2 } } }",
     "ops[0].copy.source.op_output.op is 1"},
    {"ops { copy { source { $2x2 } } } ops { copy { source { op_output { output: 1 } } } }",
     "ops[1].copy.source.op_output.output is 1"},
    {"ops { copy { source { stored { name: 'a\\nb' } } } }", "stored.name is \"a\\nb\"", kNotFound},
    {"ops { copy { source { stored { handle: 'x' } } } }", "stored.handle is \"x\"", kNotFound},
    {"ops { copy { source { layout { data_type: 1 } region: 'x' } } }", "source.region is \"x\"", kNotFound},
    {"ops { copy { source { layout { data_type: 1 shape: 5 } stored { name: 'w' } } } }", "layout is f32[5]"},
    {"ops { copy { source { layout { data_type: 3 shape: 1 } stored { name: 'w' } } } }", "layout is f16[1]"},
    {"ops { copy { source { stored { name: 'w' if_generation: 5 } } } }", "if_generation is 5", kPrecondition},
    {"ops { copy { source { stored { name: 'w' if_layout { data_type: 1 shape: 4 } } } } }",
     "if_layout is f32[4]", kPrecondition},
    {"ops { copy { source { $2x2 } output { store { name: 'w' if_generation: 0 } } } }",
     "output.store.if_generation is 0", kPrecondition},
    {"ops { copy { source { $2x2 } output { store { name: 'a\\tb' } } } }", "control character"},
    {"ops { copy { source { $2x2 } output { store { name: 'v' ttl_ms: -1 } } } }", "store.ttl_ms is -1"},
    {"ops { copy { source { $2x2 } output { store {} } } } lease: 'x'", "lease is \"x\"", kNotFound},
    {"ops { copy { source { layout { data_type: 1 shape: 1025 } $R } } }", "source.region has 4096 bytes"},
    {"ops { copy { source { layout { data_type: 1 shape: 2 offset: 9223372036854775807 } $R } } }",
     "offset is 9223372036854775807"},
    {"ops { copy { source { $2x2 } output { region { layout { data_type: 1 shape: [2, 3] } $R } } } }",
     "output.region.layout is f32[2, 3]"},
    {"ops { copy { source { $2x2 } output { region { layout { data_type: 1 shape: [2, 2] strides: [1, 1] } $R } } } }",
     "strides [1, 1], whose elements may overlap"},
    {"ops { copy { source { $2x2 } output { region { stored { name: 'w' } } } } }", "region.source is not a region"},
    {"ops { gemm { a { layout { data_type: 1 shape: [2, 2] } $R } b { $2x2 }"
     " d { region { layout { data_type: 1 shape: [2, 2] offset: 3 } $R } } } }",
     "ops[0].gemm.d.region overlaps ops[0].gemm.a by 4 bytes"},
    {"ops { gemm { a { $2x2 } b { $2x2 } c { layout { data_type: 1 shape: [2, 2] strides: [1, 2] } $R }"
     " d { region { layout { data_type: 1 shape: [2, 2] } $R } } } }",
     "overlaps ops[0].gemm.c"},
    // The first op is good, and must not run.
    {"ops { copy { source { $2x2 } output { region { layout { data_type: 1 shape: [2, 2] } $R } store { name: 'v' } } } }"
     " ops { gemm { a { $2x3 } b { $2x3 } } }", "ops[1].gemm.b"},
    {"ops { gemm { a { layout { data_type: 1 shape: [200000, 1] strides: [0, 0] } $R }"
     " b { layout { data_type: 1 shape: [1, 200000] strides: [0, 0] } $R } } }",
     "the limit of a message", kExhausted},
    {"ops { gemm { a { layout { data_type: 1 shape: [200000, 1] strides: [0, 0] } $R }"
     " b { layout { data_type: 1 shape: [1, 200000] strides: [0, 0] } $R } d { store { name: 'v' } } } }",
     "--device-memory", kExhausted},
    {"ops { gemm { a { layout { data_type: 1 shape: [1, 100000000000000000] strides: [0, 0] } $R }"
     " b { layout { data_type: 1 shape: [100000000000000000, 1] strides: [0, 0] } $R } } }",
     "--max-work-ms", kExhausted},

    // Types and options.
    {"ops { gemm { a { $i32 } b { $i32 } } }", "gemm.a is i32"},
    {"ops { gemm { a { $i64 } b { $i64 } } }", "gemm.a is i64"},
    {"ops { gemm { a { $i8 } b { $e4m3 } } }", "gemm.b is e4m3 but a is i8"},
    {"ops { gemm { a { $e4m3 } b { $f16 } } }", "gemm.b is f16 but a is e4m3"},
    {"ops { gemm { a { $e4m3 } b { $e5m2 } output_type: 10 } }", "gemm.output_type is e4m3"},
    {"ops { gemm { a { $c64 } b { $c64 } output_type: 1 } }", "gemm.output_type is f32"},
    {"ops { gemm { a { $i8 } b { $i8 } output_type: 2 } }", "gemm.output_type is f64"},
    {"ops { gemm { a { $e4m3 } b { $e4m3 } c { $f16 } } }", "gemm.c is f16"},
    {"ops { gemm { a { $2x2 } b { $2x2 } c { $2x2 } beta { imag: 3 } } }", "gemm.beta.imag is 3"},
    {"ops { gemm { a { $c64 } b { $c64 } beta { imag: 3 } } }", "gemm.beta is 3"},
    {"ops { gemm { a { $2x2 } b { $2x2 } precision: 9 } }", "gemm.precision is 9"},
    {"ops { gemm { a { $f16 } b { $f16 } precision: PRECISION_TF32 } }", "gemm.precision is tf32"},
    {"ops { gemm { a { $f64 } b { $f64 } precision: PRECISION_TF32 } }", "gemm.precision is tf32"},
    {"ops { gemm { a { $2x2 } b { $2x2 } algorithm: 'best' } }", "gemm.algorithm is \"best\""},
    {"ops { gemm { a { layout { data_type: 7 shape: [1, 131072] strides: [0, 0] } $R }"
     " b { layout { data_type: 7 shape: [131072, 1] strides: [0, 0] } $R } } }",
     "gemm.a is i8 with an inner size of 131072"},
    {"ops { gemm { a { $i8 } b { $i8 } alpha { real: 2 } } }", "gemm.alpha is 2"},
    {"ops { gemm { a { $i8 } b { $i8 } c { $i32 } } }", "gemm.c is given, but a result of i32"},
    {"ops { gemm { a { $i8 } b { $i8 } bias { $row } } }", "gemm.bias is given, but a result of i32"},
    {"ops { gemm { a { $i8 } b { $i8 } scale_a { $row } } }", "gemm.scale_a is given, but a result of i32"},
    {"ops { gemm { a { $i8 } b { $i8 } scale_b { $row } } }", "gemm.scale_b is given, but a result of i32"},
    {"ops { gemm { a { $i8 } b { $i8 } activation: 2 } }", "gemm.activation is given, but a result of i32"},

    // Epilogues.
    {"ops { gemm { a { $2x2 } b { $2x2 } activation: 9 } }", "gemm.activation is 9"},
    {"ops { gemm { a { $c64 } b { $c64 } activation: 2 } }", "gemm.activation is given, but a result of c64"},
    {"ops { gemm { a { $c64 } b { $c64 } scale_a { $row } } }", "gemm.scale_a is given, but a result of c64"},
    {"ops { gemm { a { $c128 } b { $c128 } scale_b { $row } } }", "gemm.scale_b is given, but a result of c128"},
    {"ops { gemm { a { $2x2 } b { $2x3 } bias { $row } } }", "gemm.bias has the shape [2]"},
    {"ops { gemm { a { $2x2 } b { $2x2 } bias { $2x2 } } }", "gemm.bias has the shape [2, 2]"},
    {"ops { gemm { a { $2x2 } b { $2x2 } bias { layout { data_type: 1 } $R } } }", "gemm.bias has the shape []"},
    {"ops { gemm { a { $2x2 } b { $2x2 } bias {} } }", "gemm.bias.source is missing"},
    {"ops { gemm { a { $f64 } b { $f64 } bias { $row } } }", "gemm.bias is f32"},
    {"ops { gemm { a { $c64 } b { $c64 } bias { $row } } }", "gemm.bias is f32"},
    {"ops { gemm { a { $f16 } b { $f16 } output_type: 1 bias { layout { data_type: 3 shape: 2 } $R } } }",
     "gemm.bias is f16"},
    {"ops { gemm { a { $i8 } b { $i8 } output_type: 7 bias { layout { data_type: 7 shape: 2 } $R } } }",
     "gemm.bias is i8"},
    {"ops { gemm { a { $f64 } b { $f64 } scale_a { $row } } }", "gemm.scale_a is f32"},
    {"ops { gemm { a { $f16 } b { $f16 } scale_b { layout { data_type: 3 } $R } } }", "gemm.scale_b is f16"},
    {"ops { gemm { a { $2x2 } b { $2x3 } scale_a { layout { data_type: 1 shape: 3 } $R } } }",
     "gemm.scale_a.shape is [3]"},
    {"ops { gemm { a { $2x2 } b { $2x3 } scale_b { $row } } }", "gemm.scale_b.shape is [2]"},
    {"ops { gemm { a { $2x2 } b { $2x2 } scale_a { $2x2 } } }", "gemm.scale_a.shape is [2, 2]"},
    {"ops { gemm { a { $2x2 } b { $2x2 } bias { layout { data_type: 1 shape: 2 } $R }"
     " d { region { layout { data_type: 1 shape: [2, 2] } $R } } } }",
     "overlaps ops[0].gemm.bias"},
    {"ops { gemm { a { $2x2 } b { $2x2 } scale_b { layout { data_type: 1 offset: 3 } $R }"
     " d { region { layout { data_type: 1 shape: [2, 2] } $R } } } }",
     "overlaps ops[0].gemm.scale_b"},

    // Backward.
    {"ops { gemm_backward { a { $2x2 } b { $2x2 } grad { $2x2 } } }", "ops[0].gemm_backward.da"},
    {"ops { gemm_backward { a { $2x2 } b { $2x2 } da {} } }", "gemm_backward.grad.source is missing"},
    {"ops { gemm_backward { a { $i8 } b { $i8 } grad { $i8 } da {} } }", "gemm_backward.a is i8"},
    {"ops { gemm_backward { a { $e4m3 } b { $e4m3 } grad { $e4m3 } da {} } }", "gemm_backward.a is e4m3"},
    {"ops { gemm_backward { a { $i32 } b { $i32 } grad { $i32 } da {} } }", "gemm_backward.a is i32"},
    {"ops { gemm_backward { a { $2x3 } b { $2x2 } grad { $2x2 } da {} } }", "gemm_backward.b has the shape [2, 2]"},
    {"ops { gemm_backward { a { $2x2 } b { $2x3 } grad { $2x2 } da {} } }", "gemm_backward.grad is f32[2, 2]"},
    {"ops { gemm_backward { a { $f16 } b { $f16 } grad { $2x2 } da {} } }", "gemm_backward.grad is f32[2, 2]"},
    {"ops { gemm_backward { a { $2x2 } b { $2x2 } grad { $2x2 } op_a: 9 da {} } }", "gemm_backward.op_a is 9"},
    {"ops { gemm_backward { a { $2x2 } b { $2x2 } grad { $2x2 } alpha { imag: 2 } da {} } }",
     "gemm_backward.alpha.imag is 2"},
    {"ops { gemm_backward { a { $f16 } b { $f16 } grad { $f16 } precision: 2 da {} } }",
     "gemm_backward.precision is tf32"},
    {"ops { gemm_backward { a { $2x2 } b { $2x2 } grad { $2x2 } da { output_type: 2 } } }", "da.output_type is f64"},
    {"ops { gemm_backward { a { $f16 } b { $f16 } grad { $f16 } db { output_type: 1 c { $f16 } } } }", "db.c is f16"},
    {"ops { gemm_backward { a { $2x2 } b { $2x3 } grad { $2x3 } da { c { $2x3 } } } }", "da.c.shape is [2, 3]"},
    {"ops { gemm_backward { a { $2x2 } b { $2x2 } grad { $2x2 } db { beta { real: 2 } } } }", "db.beta is 2"},
    {"ops { gemm_backward { a { $2x2 } b { $2x2 } grad { $2x2 } db { algorithm: 'best' } } }",
     "db.algorithm is \"best\""},
    {"ops { gemm_backward { a { $2x2 } b { $2x2 } grad { $2x2 } db {} } } ops { copy { source { op_output {} } } }",
     "ops[1].copy.source.op_output.output is 0"},
    {"ops { gemm_backward { a { $2x2 } b { $2x2 } grad { $2x2 }"
     " da { output { region { layout { data_type: 1 shape: [2, 2] } $R } } }"
     " db { output { region { layout { data_type: 1 shape: [2, 2] offset: 2 } $R } } } } }",
     "db.output.region overlaps ops[0].gemm_backward.da.output"},
    // A gradient may be written over its own c, and not over the other's.
    {"ops { gemm_backward { a { $2x2 } b { $2x2 } grad { $2x2 }"
     " da { output { region { layout { data_type: 1 shape: [2, 2] } $R } } }"
     " db { c { layout { data_type: 1 shape: [2, 2] } $R } } } }",
     "da.output.region overlaps ops[0].gemm_backward.db.c"},

    // TopK.
    {"ops { top_k { k: 1 } }", "ops[0].top_k.source.source is missing"},
    {"ops { top_k { source { $2x3 } } }", "top_k.k is 0"},
    {"ops { top_k { source { $2x3 } k: -1 } }", "top_k.k is -1"},
    {"ops { top_k { source { $2x3 } k: 4 } }", "top_k.k is 4"},
    {"ops { top_k { source { layout { data_type: 1 shape: [2, 0] } $R } k: 1 } }", "top_k.k is 1"},
    {"ops { top_k { source { layout { data_type: 7 shape: 2000 } $R } k: 1025 } }", "top_k.k is 1025", kExhausted},
    {"ops { top_k { source { layout { data_type: 1 } $R } k: 1 } }", "top_k.source is f32[]; it needs an axis"},
    {"ops { top_k { source { $c64 } k: 1 } }", "top_k.source is c64"},
    {"ops { top_k { source { $e4m3 } k: 1 } }", "top_k.source is e4m3"},
    {"ops { top_k { source { $i64 } k: 1 } }", "top_k.source is i64"},
    {"ops { top_k { source { $2x3 } k: 2 indices { region { layout { data_type: 8 shape: [2, 2] } $R } } } }",
     "indices.region.layout is i32[2, 2]"},
    {"ops { top_k { source { $2x3 } k: 2 values { region { layout { data_type: 1 shape: [2, 2] } $R } }"
     " indices { region { layout { data_type: 9 shape: [2, 2] offset: 1 } $R } } } }",
     "indices.region overlaps ops[0].top_k.values"},
    {"ops { top_k { source { $2x3 } k: 1 } } ops { copy { source { op_output { output: 2 } } } }",
     "ops[1].copy.source.op_output.output is 2"},
    {"ops { top_k { source { layout { data_type: 1 shape: 100000000000000000 strides: 0 } $R } k: 1 } }",
     "--max-work-ms", kExhausted},
};
// clang-format on

TEST_F(DaemonTest, BadRequestsAreRefusedOnBothLanesAndWriteNothing) {
  Start({"--device-memory", "1GiB"});
  const Region region = NewRegion(*local, 4096);
  REMUL_ASSERT_OK(wire->Execute(Substitute(
      "ops { copy { source { $0 } output { store { name: 'w' } } } }",
      Inline(Filled({2, 2}, 1)))));
  const int64_t used = wire->Info().devices(0).used_bytes();
  std::vector<std::pair<std::string, std::string>> words = {
      {"$2x2", Inline(Filled({2, 2}, 1))},
      {"$2x3", Inline(Filled({2, 3}, 1))},
      {"$row", Inline(Filled({2}, 1))},
      {"$R", "region: '" + region.handle + "'"}};
  for (const DType type : kAllDTypes)
    words.emplace_back(std::string("$") + DTypeName(type),
                       Inline(Filled({2, 2}, 1), type));
  for (const BadCase& bad : kBadCases) {
    const std::string request = absl::StrReplaceAll(bad.request, words);
    EXPECT_THAT(wire->Execute(request), FailsWith(bad.code, bad.message))
        << bad.request;
    EXPECT_THAT(local->Call("execute { " + request + " }"),
                FailsWith(bad.code, bad.message))
        << bad.request;
  }
  EXPECT_EQ(std::count(region.floats(), region.floats() + 1024, 0), 1024);
  EXPECT_EQ(wire->Call(&Stub::ListTensors, "").value().tensors_size(), 1);
  EXPECT_EQ(wire->Info().devices(0).used_bytes(), used);
  // A call is counted until its reply has been sent.
  EXPECT_TRUE(Eventually([&] { return wire->Info().queued_bytes() == 0; }));
  ExpectServing();
}

void CollectMessages(google::protobuf::Message& message,
                     std::vector<google::protobuf::Message*>& all) {
  all.push_back(&message);
  const auto& reflection = *message.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const auto* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated())
      CollectMessages(*reflection.MutableMessage(&message, field), all);
    for (int i = 0;
         field->is_repeated() && i < reflection.FieldSize(message, field);
         ++i) {
      CollectMessages(*reflection.MutableRepeatedMessage(&message, field, i),
                      all);
    }
  }
}

TEST_F(DaemonTest, AnUnknownFieldAnywhereIsUnimplemented) {
  Start();
  const Region region = NewRegion(*local, 4096);
  REMUL_ASSERT_OK(wire->Execute(Substitute(
      "ops { copy { source { $0 } output { store { name: 'w' } } } }",
      Inline(Filled({2, 2}, 1)))));
  auto request = Text<v1::ExecuteRequest>(
      Substitute(R"(
      ops { copy { source { stored { name: 'w' if_layout { data_type: 1 shape: [2, 2] } } } output { store { name: 'v' } } } }
      ops { gemm { a { $0 } b { op_output {} } c { $0 } alpha { real: 2 } beta { real: 3 } d { region { $1 } } } }
      ops { gemm { a { $0 } b { $0 } bias { $2 } scale_a { $2 } scale_b { $2 } } }
      ops { gemm_backward { a { $0 } b { $0 } grad { $0 } alpha { real: 2 } da { c { $0 } beta { real: 2 } output {} } db { output {} } } }
      ops { top_k { source { $0 } k: 1 values {} indices {} } })",
                 Inline(Filled({2, 2}, 1)), region.Tensor("shape: [2, 2]"),
                 Inline(Filled({2}, 1))));
  std::vector<google::protobuf::Message*> messages;
  CollectMessages(request, messages);
  for (google::protobuf::Message* message : messages) {
    auto& unknown = *message->GetReflection()->MutableUnknownFields(message);
    unknown.AddVarint(999, 1);
    EXPECT_THAT(wire->Execute(request),
                FailsWith(Code::kUnimplemented,
                          "999 is not a field of " +
                              std::string(message->GetTypeName())));
    unknown.Clear();
  }
  REMUL_ASSERT_OK(wire->Execute(request));
  EXPECT_EQ(region.floats()[3], 7);
}

TEST_F(DaemonTest, OnlyASealedMemfdIsARegionAndNoDescriptorLeaks) {
  Start();
  ExpectServing();
  const int64_t descriptors = OpenDescriptors();
  const UniqueFd unsealed(memfd_create("test", MFD_ALLOW_SEALING));
  ASSERT_EQ(ftruncate(unsealed.get(), 4096), 0);
  const UniqueFd file(open("/proc/self/exe", O_RDONLY));
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  const UniqueFd reader(ends[0]);
  const UniqueFd writer(ends[1]);
  const UniqueFd empty = CreateSealedMemfd(0).value();
  const UniqueFd vast = CreateSealedMemfd(int64_t{1} << 50).value();
  EXPECT_THAT(local->Register(unsealed.get()),
              FailsWith(Code::kInvalidArgument, "is not sealed"));
  ASSERT_EQ(fcntl(unsealed.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_WRITE),
            0);
  EXPECT_THAT(local->Register(unsealed.get()),
              FailsWith(Code::kInvalidArgument, "is not writable"));
  EXPECT_THAT(local->Register(file.get()),
              FailsWith(Code::kInvalidArgument, "pass a memfd sealed"));
  EXPECT_THAT(local->Register(reader.get()),
              FailsWith(Code::kInvalidArgument, "is not a memfd"));
  EXPECT_THAT(local->Register(-1),
              FailsWith(Code::kInvalidArgument, "is missing"));
  EXPECT_THAT(local->Register(empty.get()),
              FailsWith(Code::kInvalidArgument, "is empty"));
  EXPECT_THAT(local->Register(vast.get()),
              FailsWith(Code::kResourceExhausted, "--pinned-memory"));
  REMUL_ASSERT_OK(local->Call("get_server_info {}", reader.get()));
  NewRegion(*local, 100);
  EXPECT_TRUE(Eventually([&] { return OpenDescriptors() == descriptors; }));
}

TEST_F(DaemonTest, TheLocalLaneRefusesPacketsOutOfTurnOrUnreadable) {
  Start();
  LocalWire early(daemon->socket_path(), /*greet=*/false);
  EXPECT_THAT(early.Call("get_server_info {}"),
              FailsWith(Code::kFailedPrecondition, "hello"));
  EXPECT_THAT(early.Call("hello { version: 2 }"),
              FailsWith(Code::kUnimplemented, "hello.version is 2"));
  REMUL_ASSERT_OK(early.Call("hello { version: 1 }"));
  EXPECT_THAT(early.Call(""),
              FailsWith(Code::kInvalidArgument, "call is missing"));
  early.Send("\xff\xff\xff");
  EXPECT_THAT(early.Receive(),
              FailsWith(Code::kInvalidArgument, "LocalRequest"));
  EXPECT_THAT(early.Receive(), FailsWith(Code::kUnavailable, "closed"));
  local->Send(std::string(70000, 'x'));
  EXPECT_THAT(local->Receive(),
              FailsWith(Code::kResourceExhausted, "70000 bytes"));
  ExpectServing();
}

TEST_F(DaemonTest, AnUnreadableGrpcRequestIsRefusedShortOrLong) {
  Start();
  for (const size_t bytes : {3, 1 << 20}) {
    // Its field has the number of `ops`.
    v1::ReadTensorResponse garbage;
    garbage.set_data(std::string(bytes, '\xff'));
    EXPECT_THAT(
        wire->CallRaw("/remul.v1.GemmService/Execute",
                      garbage.SerializeAsString()),
        FailsWith(Code::kInvalidArgument, "not a remul.v1.ExecuteRequest"));
  }
  ExpectServing();
}

TEST_F(DaemonTest, BadChunksAndRangesAreRefused) {
  Start();
  const GrpcWire::Lease lease(*wire);
  const std::string upload =
      wire->Call(&Stub::BeginUpload,
                 Substitute("layout { data_type: 1 shape: 4 } lease: '$0'",
                            lease.id()))
          .value()
          .upload();
  EXPECT_THAT(wire->Write("x", 0, "abcd"),
              FailsWith(Code::kNotFound, "upload is \"x\""));
  EXPECT_THAT(wire->Write(upload, 2, "abcd"),
              FailsWith(Code::kInvalidArgument, "offset is 2"));
  EXPECT_THAT(wire->Write(upload, -4, "abcd"),
              FailsWith(Code::kInvalidArgument, "offset is -4"));
  EXPECT_THAT(wire->Write(upload, 9223372036854775804, "abcd"),
              FailsWith(Code::kInvalidArgument, "16 bytes"));
  REMUL_ASSERT_OK(wire->Write(upload, 4, "efghijkl"));
  EXPECT_THAT(wire->Write(upload, 0, "abcdefgh"),
              FailsWith(Code::kInvalidArgument, "written before"));
  REMUL_ASSERT_OK(wire->Write(upload, 12, "mnop"));
  REMUL_ASSERT_OK(wire->Write(upload, 0, "abcd"));
  REMUL_ASSERT_OK(
      wire->Call(&Stub::FinishUpload,
                 Substitute("upload: '$0' store { name: 'w' }", upload)));
  EXPECT_THAT(wire->Read("tensor { name: 'w' } offset: 8 length: 12"),
              FailsWith(Code::kInvalidArgument, "length is 12"));
  EXPECT_THAT(wire->Read("tensor { name: 'w' } offset: 20"),
              FailsWith(Code::kInvalidArgument, "offset is 20"));
  EXPECT_EQ(wire->Read("tensor { name: 'w' } offset: 4").value_or(""),
            "efghijklmnop");
  EXPECT_THAT(wire->Call(&Stub::AppendRows,
                         Substitute("tensor { name: 'w' } rows { $0 }",
                                    Inline(Filled({2, 2}, 1)))),
              FailsWith(Code::kInvalidArgument, "rows is f32[2, 2]"));
}

}  // namespace
}  // namespace remul

// Memory lasts as long as its owner or the work that uses it, and no longer.

#include <algorithm>
#include <thread>

#include "tests/integration/daemon_rig.h"

namespace remul {
namespace {

using absl::Substitute;
using server::Filled;

TEST_F(DaemonTest, WorkInFlightOutlivesItsRegionAndItsTensor) {
  Start();
  const v1::GetServerInfoResponse before = wire->Info();
  constexpr int64_t kElements = int64_t{1500} * 1500;
  const Region region = NewRegion(*local, 2 * kElements * 4);
  std::fill_n(region.floats(), kElements, 2.0F);
  const std::string a = region.Tensor("shape: [1500, 1500]");
  REMUL_ASSERT_OK(
      local->Call(Substitute("execute { ops { copy { source { $0 } output { "
                             "store { name: 'w' } } } } }",
                             a)));
  for (const std::string& request : {
           Substitute("id: 1 execute { ops { gemm { a { $0 } b { stored { "
                      "name: 'w' } } d { region { $1 } } } } }",
                      a, region.Tensor("shape: [1500, 1500] offset: 2250000")),
           Substitute("id: 2 release_region { region: '$0' }", region.handle),
           std::string("id: 3 delete_tensor { tensor { name: 'w' } }"),
       }) {
    local->Send(Text<v1::LocalRequest>(request).SerializeAsString());
  }
  for (int i = 0; i < 3; ++i) REMUL_ASSERT_OK(local->Receive());
  EXPECT_EQ(std::count(region.floats() + kElements,
                       region.floats() + 2 * kElements, 6000.0F),
            kElements);
  EXPECT_EQ(wire->Info().devices(0).used_bytes(),
            before.devices(0).used_bytes());
  EXPECT_TRUE(Eventually(
      [&] { return wire->Info().pinned_bytes() == before.pinned_bytes(); }));
}

TEST_F(DaemonTest, ARepeatedRequestSeesNewValuesSwapsAndDrops) {
  Start();
  const v1::GetServerInfoResponse before = wire->Info();
  const Region region = NewRegion(*local, 4096);
  const auto store = [&](double value) {
    return wire
        ->Execute(Substitute(
            "ops { copy { source { $0 } output { store { name: 'w' } } } }",
            Inline(Filled({1, 1}, value))))
        .value()
        .results(0)
        .outputs(0)
        .stored()
        .generation();
  };
  const std::string request = Substitute(
      "execute { ops { gemm { a { $0 } b { stored { name: 'w' } } d { region { "
      "$1 } } } } }",
      region.Tensor("shape: [1, 1]"), region.Tensor("shape: [1, 1] offset: 1"));
  for (const float weight : {2.0F, 3.0F}) {
    const uint64_t generation = store(weight);
    for (const float input : {5.0F, 7.0F, 11.0F}) {
      region.floats()[0] = input;
      REMUL_ASSERT_OK_AND_ASSIGN(const v1::LocalResponse response,
                                 local->Call(request));
      EXPECT_EQ(region.floats()[1], input * weight);
      ASSERT_EQ(response.execute().report().generations_size(), 1);
      EXPECT_EQ(response.execute().report().generations(0).generation(),
                generation);
    }
  }
  REMUL_ASSERT_OK(wire->Call(&Stub::DeleteTensor, "tensor { name: 'w' }"));
  EXPECT_EQ(wire->Info().devices(0).used_bytes(),
            before.devices(0).used_bytes());
  EXPECT_THAT(local->Call(request),
              FailsWith(Code::kNotFound, "b.stored.name"));
  store(1);
  REMUL_ASSERT_OK(local->Call(request));
  REMUL_ASSERT_OK(local->Call(
      Substitute("release_region { region: '$0' }", region.handle)));
  EXPECT_THAT(local->Call(request), FailsWith(Code::kNotFound, "a.region"));
  EXPECT_TRUE(Eventually(
      [&] { return wire->Info().pinned_bytes() == before.pinned_bytes(); }));
}

TEST_F(DaemonTest, AClientThatVanishesInMidJobFreesEverything) {
  StartWithShortSteps();
  const v1::GetServerInfoResponse before = wire->Info();
  const Region region = NewRegion(*local, 4096);
  REMUL_ASSERT_OK(local->Call(Substitute(
      "execute { ops { copy { source { $0 } output { store {} } } } }",
      Inline(Filled({9, 9}, 1)))));
  // Many seconds of work on any device.
  local->Send(
      Text<v1::LocalRequest>(
          Substitute("id: 1 execute { ops { gemm { a { $0 } b { $1 } d { store "
                     "{} } } } }",
                     region.Tensor("shape: [8, 10000000000] strides: [0, 0]"),
                     region.Tensor("shape: [10000000000, 8] strides: [0, 0]")))
          .SerializeAsString());
  ASSERT_TRUE(Eventually([&] { return wire->Info().queued_bytes() > 0; }));
  local.reset();
  EXPECT_TRUE(Eventually([&] {
    const v1::GetServerInfoResponse now = wire->Info();
    return now.queued_bytes() == 0 &&
           now.pinned_bytes() == before.pinned_bytes() &&
           now.devices(0).used_bytes() == before.devices(0).used_bytes();
  }));
  ExpectServing();
}

TEST_F(DaemonTest, ADeadlineOrACancelStopsRunningWork) {
  StartWithShortSteps();
  const Region region = NewRegion(*local, 4096);
  const std::string endless =
      Substitute("execute { ops { gemm { a { $0 } b { $1 } } } }",
                 region.Tensor("shape: [8, 10000000000] strides: [0, 0]"),
                 region.Tensor("shape: [10000000000, 8] strides: [0, 0]"));
  EXPECT_THAT(local->Call("timeout_us: 20000 " + endless),
              FailsWith(Code::kDeadlineExceeded, "deadline"));
  local->Send(Text<v1::LocalRequest>("id: 1 " + endless).SerializeAsString());
  local->Send(Text<v1::LocalRequest>("id: 1 cancel {}").SerializeAsString());
  EXPECT_THAT(local->Receive(), FailsWith(Code::kCancelled, "cancelled"));
}

TEST_F(DaemonTest, ALeaseCanBeResumedUntilItEndsAndNamesOutliveIt) {
  Start({"--lease-grace-ms", "100"});
  std::optional<GrpcWire::Lease> first(std::in_place, *wire);
  const std::string lease = first->id();
  REMUL_ASSERT_OK_AND_ASSIGN(
      const auto stored,
      wire->Execute(Substitute(
          "ops { copy { source { $0 } output { store {} } } } ops { copy { "
          "source { $0 } output { store { name: 'w' } } } } lease: '$1'",
          Inline(Filled({2}, 1)), lease)));
  const std::string by_handle =
      Substitute("tensor { handle: '$0' }",
                 stored.results(0).outputs(0).stored().handle());
  std::optional<GrpcWire::Lease> second(std::in_place, *wire, lease);
  EXPECT_EQ(second->id(), lease);
  first.reset();
  REMUL_ASSERT_OK(wire->Call(&Stub::StatTensor, by_handle));
  second.reset();
  EXPECT_TRUE(Eventually([&] {
    return absl::IsNotFound(wire->Call(&Stub::StatTensor, by_handle).status());
  }));
  EXPECT_EQ(GrpcWire::Lease(*wire, lease).id(), "");
  REMUL_ASSERT_OK(wire->Call(&Stub::StatTensor, "tensor { name: 'w' }"));
}

TEST_F(DaemonTest, AnUploadThatStopsHalfwayIsNeverReadAndIsFreed) {
  Start({"--upload-idle-ms", "1500"});
  const GrpcWire::Lease lease(*wire);
  REMUL_ASSERT_OK(
      wire->Execute("ops { copy { source { layout { data_type: 1 } data: "
                    "'old!' } output { store { name: 'w' } } } }"));
  const int64_t used = wire->Info().devices(0).used_bytes();
  for (const bool finish : {true, false}) {
    const std::string upload =
        wire->Call(&Stub::BeginUpload,
                   Substitute("layout { data_type: 1 shape: 2 } lease: '$0'",
                              lease.id()))
            .value()
            .upload();
    REMUL_ASSERT_OK(wire->Write(upload, 0, "new!"));
    EXPECT_THAT(wire->Read(Substitute("tensor { handle: '$0' }", upload)),
                FailsWith(Code::kNotFound, upload));
    if (finish) {
      EXPECT_THAT(
          wire->Call(&Stub::FinishUpload,
                     Substitute("upload: '$0' store { name: 'w' }", upload)),
          FailsWith(Code::kFailedPrecondition, "4 of its 8 bytes"));
    }
    EXPECT_TRUE(Eventually(
        [&] { return wire->Info().devices(0).used_bytes() == used; }));
    EXPECT_EQ(wire->Read("tensor { name: 'w' }").value_or(""), "old!");
  }
}

TEST_F(DaemonTest, AppendsThatRaceAllTakeEffect) {
  Start();
  REMUL_ASSERT_OK(wire->Execute(Substitute(
      "ops { copy { source { $0 } output { store { name: 'w' } } } }",
      Inline(Filled({0}, 0)))));
  std::vector<double> expected;
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 8; ++thread) {
      expected.insert(expected.end(), 20, thread);
      threads.emplace_back([this, thread] {
        for (int i = 0; i < 20; ++i)
          REMUL_ASSERT_OK(wire->Call(
              &Stub::AppendRows, Substitute("tensor { name: 'w' } rows { $0 }",
                                            Inline(Filled({1}, thread)))));
      });
    }
  }
  EXPECT_THAT(
      ValuesOf(wire->Execute("ops { copy { source { stored { name: 'w' } } } }")
                   .value()
                   .results(0)
                   .outputs(0))
          .data,
      ::testing::UnorderedElementsAreArray(expected));
}

TEST_F(DaemonTest, AClientThatReadsNoRepliesIsHeldBackAndLosesNone) {
  Start();
  auto request = Text<v1::LocalRequest>("get_server_info {}");
  uint64_t sent = 0;
  do {
    request.set_id(++sent);
    ASSERT_LT(sent, 20000) << "the server goes on buffering replies";
  } while (local->Send(request.SerializeAsString(), -1, /*wait_ms=*/300));
  ExpectServing();
  while (--sent > 0) REMUL_ASSERT_OK(local->Receive());
}

}  // namespace
}  // namespace remul

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <numeric>
#include <thread>

#include "absl/strings/str_format.h"
#include "tests/client/cpp/fixture.h"

namespace remul {
namespace {

using RemoteTensorTest = LaneTest;
REMUL_ON_BOTH_LANES(RemoteTensorTest);

TEST_P(RemoteTensorTest, ViewsAreReadAndMultiplied) {
  const Array host = Numbers({7, 9}, 1);
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor w, client->Put(host));
  EXPECT_EQ(w.dtype(), DType::kF32);
  EXPECT_EQ(w.name(), "");
  const RemoteTensor part = w.Slice(0, 1, -1).Transposed().Slice(0, 2, {}, 3);
  const View same = host.view().Slice(0, 1, -1).Transposed().Slice(0, 2, {}, 3);
  EXPECT_EQ(part.shape(), (Dims{3, 5}));
  EXPECT_EQ(Values(part), Values(same));
  EXPECT_EQ(Values(client->Matmul(part, part.Transposed())),
            Times(same, same.Transposed()));
  Array out = Numbers({5, 3}, 2);
  REMUL_ASSERT_OK(part.ReadInto(out.view().Transposed()));
  EXPECT_EQ(Values(out.view().Transposed()), Values(same));
  EXPECT_EQ(Values(w.Slice(0, 7, 7)), Floats());

  EXPECT_THAT(w.ReadInto(out.view()),
              FailsWith(Code::kInvalidArgument, "out is"));
  EXPECT_THAT(w.Slice(0, {}, {}, -1).Read(),
              FailsWith(Code::kInvalidArgument, "positive step"));
}

TEST_P(RemoteTensorTest, TheLastCopyOrTheClientFreesAnUnnamedTensor) {
  ASSERT_NO_FATAL_FAILURE(Start({"--lease-grace-ms", "600000"}));
  const Array host = Numbers({512, 512}, 1);
  std::optional<RemoteTensor> w;
  REMUL_ASSERT_OK_AND_ASSIGN(w, client->Put(host));
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor other, client->Put(host));
  std::optional<RemoteTensor> view = w->Transposed();
  w.reset();
  EXPECT_EQ(Values(*view), Values(host.view().Transposed()));
  const int64_t both = Info().devices[0].used_bytes;
  const auto freed = [&](int64_t count) {
    return Eventually([&] {
      return Info().devices[0].used_bytes <= both - count * host.bytes();
    });
  };
  view.reset();
  EXPECT_TRUE(freed(1));
  REMUL_ASSERT_OK_AND_ASSIGN(client, Connect());
  EXPECT_TRUE(freed(2));
  EXPECT_THAT(other.Read(), FailsWith(Code::kFailedPrecondition, "gone"));
  EXPECT_THAT(client->Matmul(host, other), FailsWith(Code::kNotFound, ""));
}

TEST_P(RemoteTensorTest, ANameIsFollowedAndASnapshotIsNot) {
  const Array first = Numbers({4, 4}, 1);
  const Array second = Numbers({4, 4}, 2);
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor w,
                             client->Put(first, {.name = "w"}));
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor old, w.Transposed().Snapshot());
  REMUL_ASSERT_OK_AND_ASSIGN(const Client writer, Connect());
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor next,
                             writer.Put(second, {.name = "w"}));
  EXPECT_GT(next.generation(), w.generation());

  const auto d = client->Matmul(old, w);
  ASSERT_EQ(Values(d), Times(first.view().Transposed(), second.view()));
  EXPECT_THAT(d->report.generations,
              testing::ElementsAre(testing::Pair("w", next.generation())));
  EXPECT_EQ(w.generation(), next.generation());
  EXPECT_LT(old.generation(), next.generation());

  REMUL_ASSERT_OK(w.Delete());
  EXPECT_THAT(next.Read(), FailsWith(Code::kNotFound, "w"));
  EXPECT_THAT(client->Get("w"), FailsWith(Code::kNotFound, "w"));
  EXPECT_EQ(Values(old), Values(first.view().Transposed()));
  REMUL_ASSERT_OK(old.Delete());
  EXPECT_THAT(old.Read(), FailsWith(Code::kNotFound, ""));
}

TEST_P(RemoteTensorTest, AViewIsLaidAnewOverAnotherShape) {
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor w,
                             client->Put(Numbers({4, 6}, 1), {.name = "w"}));
  const RemoteTensor tail = w.Slice(0, -2, {}).Transposed();
  // More rows, which only the server can notice; then other inner sizes too.
  for (const Dims& shape : {Dims{5, 6}, Dims{3, 8}, Dims{8, 3}}) {
    const Array now = Numbers(shape, 2);
    REMUL_ASSERT_OK(client->Put(now, {.name = "w"}));
    const Array x = Numbers({1, shape[1]}, 3);
    const auto d =
        shape[0] == 3 ? client->Matmul(x, tail) : client->Submit(x, tail).get();
    ASSERT_EQ(Values(d),
              Times(x.view(), now.view().Slice(0, -2, {}).Transposed()));
    EXPECT_THAT(d->report.generations,
                testing::ElementsAre(testing::Pair("w", w.generation())));
    EXPECT_EQ(w.shape(), shape);
  }
  EXPECT_THAT(client->Matmul(Numbers({1, 99}, 1), tail),
              FailsWith(Code::kInvalidArgument, "b is f32[3, 2]"));
}

TEST_P(RemoteTensorTest, AReaderNeverSeesTwoGenerationsAtOnce) {
  // Large enough to be streamed. Every element tells its tensor's shape.
  const auto put = [&](int64_t rows) {
    const auto value = static_cast<float>(rows);
    return client->Put(View(&value, {rows, 1024}, {0, 0}), {.name = "w"});
  };
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor w, put(1000));
  const std::jthread writer([&](const std::stop_token& stop) {
    for (int i = 0; !stop.stop_requested(); ++i)
      REMUL_ASSERT_OK(put(1000 + i % 3));
  });
  for (int i = 0; i < 20; ++i) {
    REMUL_ASSERT_OK_AND_ASSIGN(const Array read, w.Read());
    ASSERT_TRUE(Values(read.view()) ==
                Floats(read.elements(), static_cast<float>(read.shape()[0])));
  }
}

TEST_P(RemoteTensorTest, PutHonoursGenerationAndExpiry) {
  const Array a = Numbers({2, 2}, 1);
  const Array b = Numbers({2, 2}, 2);
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor w,
                             client->Put(a, {.name = "w", .if_generation = 0}));
  EXPECT_THAT(client->Put(b, {.name = "w", .if_generation = 0}),
              FailsWith(Code::kFailedPrecondition, ""));
  EXPECT_EQ(Values(w), Values(a.view()));
  REMUL_ASSERT_OK(client->Put(w.Transposed(),
                              {.name = "w", .if_generation = w.generation()}));
  EXPECT_EQ(Values(w), Values(a.view().Transposed()));

  REMUL_ASSERT_OK(
      client->Put(a, {.name = "brief", .ttl = absl::Microseconds(1)}));
  EXPECT_TRUE(Eventually(
      [&] { return absl::IsNotFound(client->Get("brief").status()); }));
  EXPECT_THAT(client->Put(a, {.name = "x", .ttl = absl::ZeroDuration()}),
              FailsWith(Code::kInvalidArgument, "ttl"));
  EXPECT_THAT(client->Put(a, {.name = "caf\xe9"}),
              FailsWith(Code::kInvalidArgument, "UTF-8"));
}

TEST(DataDirTest, OnlyDurableNamesOutliveTheDaemon) {
  std::string folder = ::testing::TempDir() + "remul-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  REMUL_ASSERT_OK_AND_ASSIGN(const auto daemon,
                             DaemonProcess::Start({"--data-dir", folder}));
  REMUL_ASSERT_OK_AND_ASSIGN(const Client client,
                             Client::Connect(daemon->address()));
  const Array a = Numbers({2, 2}, 1);
  Program program;
  program.Output("y", program.Matmul(program.Input("x", DType::kF32, 2), a));
  REMUL_ASSERT_OK(client.Put(a, {.name = "kept"}));
  REMUL_ASSERT_OK(client.Put(a, {.name = "lost", .durable = false}));
  REMUL_ASSERT_OK(client.PutProgram(program, "kept model"));
  REMUL_ASSERT_OK(client.PutProgram(program, "lost model", {.durable = false}));
  REMUL_ASSERT_OK(daemon->Restart());
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor kept, client.Get("kept"));
  EXPECT_EQ(Values(kept), Values(a));
  REMUL_ASSERT_OK(client.GetProgram("kept model"));
  EXPECT_THAT(client.Get("lost"), FailsWith(Code::kNotFound, "lost"));
  EXPECT_THAT(client.GetProgram("lost model"),
              FailsWith(Code::kNotFound, "lost"));
  daemon->Kill();
  std::filesystem::remove_all(folder);
}

TEST_P(RemoteTensorTest, ListGoesThroughEveryPage) {
  const Array a = Numbers({1, 2}, 1);
  for (int i = 0; i < 230; ++i)
    REMUL_ASSERT_OK(client->Put(a, {.name = absl::StrFormat("layer/%03d", i)}));
  REMUL_ASSERT_OK(client->Put(a, {.name = "other"}));
  REMUL_ASSERT_OK(client->Delete("layer/000"));
  REMUL_ASSERT_OK_AND_ASSIGN(client, Connect());
  REMUL_ASSERT_OK_AND_ASSIGN(const auto tensors, client->List("layer/"));
  ASSERT_EQ(tensors.size(), 229);
  EXPECT_EQ(tensors.front().name(), "layer/001");
  EXPECT_EQ(tensors.back().name(), "layer/229");
  EXPECT_EQ(Values(tensors.back()), Values(a.view()));
}

TEST_P(RemoteTensorTest, AppendAddsFewRowsOrMany) {
  const Array all = Numbers({3000, 512}, 1);
  REMUL_ASSERT_OK_AND_ASSIGN(
      const RemoteTensor w,
      client->Put(all.view().Slice(0, 0, 2), {.name = "w"}));
  REMUL_ASSERT_OK(client->Append("w", all.view().Slice(0, 2, 5)));
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor grown,
                             client->Append("w", all.view().Slice(0, 5, {})));
  EXPECT_EQ(grown.shape(), all.shape());
  EXPECT_TRUE(Values(w) == Values(all.view()));
  EXPECT_THAT(client->Append("w", Numbers({1, 3}, 1)),
              FailsWith(Code::kInvalidArgument, "rows"));
}

TEST_P(RemoteTensorTest, EachOfSeveralAppendersIsToldItsRows) {
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor w,
                             client->Put(Numbers({1, 4}, 1), {.name = "w"}));
  const uint64_t first = w.generation();
  {
    std::vector<std::jthread> threads(4);
    for (uint32_t t = 0; t < threads.size(); ++t) {
      threads[t] = std::jthread([&, t] {
        for (uint32_t i = 0; i < 10; ++i) {
          const Array rows = Numbers({1 + t, 4}, 10 * t + i);
          REMUL_ASSERT_OK_AND_ASSIGN(const AppendResult added,
                                     client->AppendRows("w", rows));
          EXPECT_EQ(Values(added.tensor.Slice(0, added.first_row,
                                              added.first_row + 1 + t)),
                    Values(rows));
        }
      });
    }
  }
  const Array row = Numbers({1, 4}, 2);
  for (const uint64_t stale : {first, uint64_t{0}}) {
    EXPECT_THAT(client->AppendRows("w", row, {.if_generation = stale}),
                FailsWith(Code::kFailedPrecondition, "generation"));
  }
  REMUL_ASSERT_OK_AND_ASSIGN(
      const AppendResult last,
      client->AppendRows("w", row,
                         {.if_generation = client->Get("w")->generation()}));
  EXPECT_EQ(last.first_row, 101);
}

using IndexTest = LaneTest;
REMUL_ON_BOTH_LANES(IndexTest);
using Ids = std::vector<int64_t>;

TEST_P(IndexTest, ChangesSearchesAndFetches) {
  const IndexOptions kind{.metric = Metric::kL2, .dtype = DType::kF16};
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteIndex index,
                             client->CreateIndex("docs", 2, kind));
  const float vectors[] = {0, 0, 3, 4, 6, 8};
  const View rows(vectors, {3, 2});
  REMUL_ASSERT_OK(
      client->Upsert(index, Ids{5, 6, 7}, rows, {.tags = Ids{1, 2, 2}}));
  EXPECT_EQ(index.info().rows, 3);

  REMUL_ASSERT_OK_AND_ASSIGN(
      const SearchResult found,
      client->Search(index, View(vectors, {2, 2}), 3, {.tags = Ids{2}}));
  EXPECT_EQ(Values(found.scores), (Floats{25, 100, INFINITY, 0, 25, INFINITY}));
  EXPECT_EQ(Elements<int64_t>(found.ids), (Ids{6, 7, -1, 6, 7, -1}));
  EXPECT_EQ(found.report.generations.at(0).second, index.info().generation);

  EXPECT_THAT(client->Remove(index, Ids{6}, {.if_generation = 1}),
              FailsWith(Code::kFailedPrecondition, ""));
  EXPECT_THAT(client->Upsert(index, Ids{1, 2, 1}, rows),
              FailsWith(Code::kInvalidArgument, ""));
  EXPECT_EQ(client->Remove(index, Ids{7, 100}).value_or(0), 1);
  Ids nearest(3);
  REMUL_ASSERT_OK(
      client
          ->Submit(index, rows, 1, {.ids = MutableView(nearest.data(), {3, 1})})
          .get());
  EXPECT_EQ(nearest, (Ids{5, 6, 6}));
  EXPECT_EQ(
      client->Search(index, rows, 1, {.tags = Ids{}})->ids.data<int64_t>()[0],
      -1);

  REMUL_ASSERT_OK_AND_ASSIGN(const FetchResult fetched,
                             client->Fetch(index, Ids{6, 5}));
  EXPECT_EQ(Values(fetched.vectors), (Floats{3, 4, 0, 0}));
  EXPECT_EQ(Elements<int64_t>(fetched.tags), (Ids{2, 1}));
  EXPECT_THAT(client->Fetch(index, Ids{7}), FailsWith(Code::kNotFound, ""));
  EXPECT_EQ(client->ListIds(index, 0, 10).value(), (Ids{5, 6}));

  EXPECT_THAT(client->CreateIndex("docs", 2, kind),
              FailsWith(Code::kFailedPrecondition, ""));
  EXPECT_EQ(client->GetIndex("docs")->info().metric, Metric::kL2);
  EXPECT_EQ(client->ListIndexes("do")->size(), 1);
  REMUL_ASSERT_OK(index.Delete());
  EXPECT_THAT(client->Search(index, rows, 1), FailsWith(Code::kNotFound, ""));
}

TEST_P(IndexTest, TakesAndGivesLargeArrays) {
  constexpr int64_t kRows = 300000;
  Ids ids(kRows);
  std::iota(ids.begin(), ids.end(), 0);
  const Array vectors = Numbers({kRows, 4}, 1);
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteIndex index,
                             client->CreateIndex("docs", 4));
  REMUL_ASSERT_OK(client->Upsert(index, ids, vectors, {.tags = ids}));
  REMUL_ASSERT_OK_AND_ASSIGN(const FetchResult fetched,
                             client->Fetch(index, ids));
  EXPECT_TRUE(Values(fetched.vectors) == Values(vectors));
  EXPECT_TRUE(Elements<int64_t>(fetched.tags) == ids);
}

}  // namespace
}  // namespace remul

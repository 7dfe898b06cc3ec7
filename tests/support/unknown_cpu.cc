// Preloaded, this points OpenBLAS to the kernels that it takes on an x86-64
// processor that it does not know. They are not set up, so a product by them
// never ends.

// NOLINTBEGIN(readability-identifier-naming)
extern "C" void* gotoblas;
extern "C" char gotoblas_PRESCOTT;
// NOLINTEND(readability-identifier-naming)

namespace {

[[gnu::constructor]] void FallBack() { gotoblas = &gotoblas_PRESCOTT; }

}  // namespace

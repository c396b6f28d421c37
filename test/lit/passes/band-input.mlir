// RUN: intarsia-opt %s -p 'band-input{rows=2}' | filecheck %s

// CHECK-LABEL: @strips_that_overlap
// CHECK-SAME: input_band = 2
// CHECK-NEXT: %[[top:.*]] = nn.read_rows(%x) {first = 0, rows = 6, band = 2}
// CHECK-NEXT: nn.slice(%[[top]]) {starts = [0, 0, 0]
// CHECK-NEXT: %[[rest:.*]] = nn.read_rows(%x, %[[top]]) {first = 4, rows = 7, band = 2, kept = 2}
// CHECK-NEXT: nn.slice(%[[rest]]) {starts = [0, 0, 0]
nn.graph @strips_that_overlap(%x: tensor<1x11x3xi8>) {
  %a = nn.slice(%x) {starts = [0, 0, 0], sizes = [1, 5, 3], steps = [1, 1, 1]} : tensor<1x5x3xi8>
  %b = nn.slice(%x) {starts = [0, 4, 0], sizes = [1, 5, 3], steps = [1, 1, 1]} : tensor<1x5x3xi8>
  nn.yield(%a, %b)
}

// No row is dropped while a later op needs it.
// CHECK-LABEL: @read_whole_later
// CHECK-NEXT: nn.read_rows(%x) {first = 0, rows = 2, band = 2}
// CHECK: %[[whole:.*]] = nn.read_rows(%x, %{{.*}}) {first = 0, rows = 8, band = 2, kept = 2}
// CHECK-NEXT: nn.neg(%[[whole]])
nn.graph @read_whole_later(%x: tensor<1x8x3xi8>) {
  %a = nn.slice(%x) {starts = [0, 1, 0], sizes = [1, 1, 3], steps = [1, 1, 1]} : tensor<1x1x3xi8>
  %b = nn.neg(%x) : tensor<1x8x3xi8>
  nn.yield(%a, %b)
}

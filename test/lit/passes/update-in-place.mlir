// RUN: intarsia-opt %s -p update-in-place | filecheck %s

// CHECK-LABEL: @an_inner_axis_is_written_by_rows
// CHECK-NOT: nn.transpose
// CHECK: %[[ROWS:.*]] = nn.reshape(%cache) : tensor<256x8xf32>
// CHECK: nn.scatter(%[[ROWS]],
// CHECK-NOT: nn.transpose
nn.graph @an_inner_axis_is_written_by_rows(%at: tensor<1xi64>, %x: tensor<1x2x8xf32>, %cache: tensor<2x128x8xf32>) with {states = 1} {
  %front = nn.transpose(%cache) {perm = [1, 0, 2]} : tensor<128x2x8xf32>
  %written = nn.scatter(%front, %at, %x) : tensor<128x2x8xf32>
  %back = nn.transpose(%written) {perm = [1, 0, 2]} : tensor<2x128x8xf32>
  nn.yield(%x, %back)
}

// CHECK-LABEL: @a_part_between_its_neighbours
// CHECK-NOT: nn.slice
// CHECK: nn.scatter({{.*}}) : tensor<256x8xf32>
// CHECK-NOT: nn.concat
nn.graph @a_part_between_its_neighbours(%x: tensor<2x1x8xf32>, %cache: tensor<2x128x8xf32>) with {states = 1} {
  %before = nn.slice(%cache) {starts = [0, 0, 0], sizes = [2, 5, 8], steps = [1, 1, 1]} : tensor<2x5x8xf32>
  %after = nn.slice(%cache) {starts = [0, 6, 0], sizes = [2, 122, 8], steps = [1, 1, 1]} : tensor<2x122x8xf32>
  %whole = nn.concat(%before, %x, %after) {axis = 1} : tensor<2x128x8xf32>
  nn.yield(%x, %whole)
}

// CHECK-LABEL: @a_shift_moves_every_row
// CHECK-NOT: nn.scatter
// CHECK: nn.concat
nn.graph @a_shift_moves_every_row(%x: tensor<2x1x8xf32>, %cache: tensor<2x128x8xf32>) with {states = 1} {
  %kept = nn.slice(%cache) {starts = [0, 1, 0], sizes = [2, 127, 8], steps = [1, 1, 1]} : tensor<2x127x8xf32>
  %whole = nn.concat(%kept, %x) {axis = 1} : tensor<2x128x8xf32>
  nn.yield(%x, %whole)
}

// CHECK-LABEL: @an_input_is_copied_anyway
// CHECK-NEXT: nn.transpose(%given)
nn.graph @an_input_is_copied_anyway(%at: tensor<1xi64>, %x: tensor<1x2x8xf32>, %given: tensor<2x128x8xf32>) {
  %front = nn.transpose(%given) {perm = [1, 0, 2]} : tensor<128x2x8xf32>
  %written = nn.scatter(%front, %at, %x) : tensor<128x2x8xf32>
  %back = nn.transpose(%written) {perm = [1, 0, 2]} : tensor<2x128x8xf32>
  nn.yield(%back)
}

// RUN: intarsia-opt %s -p convert-nn-to-portable | filecheck %s

// A layer and its epilogue are one kernel, which holds its constants and may overwrite the residual.
// CHECK-LABEL: @layer
// CHECK-NEXT:  host.kernel(%x, %residual) {in_place = 1}
// CHECK-NEXT:    nn.constant
// CHECK-NEXT:    nn.matmul
// CHECK-NEXT:    nn.add
// CHECK-NEXT:    nn.yield
nn.graph @layer(%x: tensor<2x2xf32>, %residual: tensor<2x2xf32>) {
  %w = nn.constant [1.0, 2.0, 3.0, 4.0] : tensor<2x2xf32>
  %product = nn.matmul(%x, %w) : tensor<2x2xf32>
  %y = nn.add(%product, %residual) : tensor<2x2xf32>
  nn.yield(%y)
}

// An integer layer's sums never reach memory.
// CHECK-LABEL: @integer_layer
// CHECK-NEXT:  host.kernel(%x, %w) : tensor<2x2xi8, scale 1.0, zero 0>
// CHECK-NEXT:    nn.matmul
// CHECK-NEXT:    nn.rescale
nn.graph @integer_layer(%x: tensor<2x2xi8>, %w: tensor<2x2xi8>) {
  %sums = nn.matmul(%x, %w) : tensor<2x2xi32>
  %y = nn.rescale(%sums) {multipliers = [1], shifts = [4], rounding = "single"} : tensor<2x2xi8, scale 1.0, zero 0>
  nn.yield(%y)
}

// A reshape needs no kernel, and a transpose cannot be done in place.
// CHECK-LABEL: @movement
// CHECK-NEXT:  %square = nn.reshape(%x)
// CHECK-NEXT:  host.kernel(%square) : tensor<2x2xf32>
nn.graph @movement(%x: tensor<4xf32>) {
  %square = nn.reshape(%x) : tensor<2x2xf32>
  %y = nn.transpose(%square) {perm = [1, 0]} : tensor<2x2xf32>
  nn.yield(%y)
}

// Attention needs room for one row of scores, at the longest length.
// CHECK-LABEL: @attention
// CHECK-NEXT:  host.kernel(%x) {scratch = 400}
nn.graph @attention(%x: tensor<(n[1, 100])x8xf32>) {
  %y = nn.attention(%x, %x, %x) : tensor<(n[1, 100])x8xf32>
  nn.yield(%y)
}

// Another backend's region is left alone.
// CHECK-LABEL: @foreign
// CHECK-NEXT:  nn.neg
host.region @foreign(%x: tensor<4xf32>) with {backend = "cpu"} {
  %y = nn.neg(%x) : tensor<4xf32>
  nn.yield(%y)
}

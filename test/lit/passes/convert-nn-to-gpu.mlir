// RUN: intarsia-opt %s -p convert-nn-to-gpu | filecheck %s
// RUN: intarsia-opt %s -p 'convert-nn-to-gpu{compute_units=128 fp16=true}' | filecheck %s --check-prefix WIDE

// Images are converted at the edges only, and each layer takes its epilogue.
// CHECK-LABEL: @block
// CHECK:       gpu.map(%x) {vector = 4}
// CHECK-NEXT:    nn.transpose
// CHECK:       gpu.gemm({{.*}}) {tile = [64, 64]} : tensor<1x64x56x56xf32>
// CHECK:         nn.conv({{.*}}) {layout = "nchw"}
// CHECK-NEXT:    nn.clamp
// CHECK-NOT:   nn.transpose
// CHECK:       gpu.window({{.*}}) {width = 4}
// CHECK:       gpu.map
// CHECK-NEXT:    nn.transpose

// More units get smaller tiles. Halves pass between layers, and never across the edge.
// WIDE-LABEL: @block
// WIDE:       gpu.gemm({{.*}}) {depth = 32, splits = 4, half = true} : tensor<1x64x56x56xf16>
// WIDE:       gpu.window({{.*}}) {width = 2} : tensor<1x64x54x54xf32>
// WIDE:         nn.cast
nn.graph @block(%x: tensor<1x56x56x32xf32>) {
  %pointwise = nn.constant 0.5 : tensor<64x1x1x32xf32>
  %depthwise = nn.constant 0.5 : tensor<64x3x3x1xf32>
  %wide = nn.conv(%x, %pointwise) {layout = "nhwc"} : tensor<1x56x56x64xf32>
  %active = nn.clamp(%wide) {low = 0} : tensor<1x56x56x64xf32>
  %y = nn.conv(%active, %depthwise) {layout = "nhwc", groups = 64} : tensor<1x54x54x64xf32>
  nn.yield(%y)
}

// One row has little to tile, so the items split its terms. Weights that a half cannot hold stay floats.
// CHECK-LABEL: @one_row
// CHECK-NEXT:  gpu.gemm(%x) {tile = [4, 32], depth = 64, splits = 16}
// WIDE-LABEL:  @one_row
// WIDE-NOT:    half
nn.graph @one_row(%x: tensor<1x512xf32>) {
  %w = nn.constant 70000.0 : tensor<512x1000xf32>
  %y = nn.matmul(%x, %w) : tensor<1x1000xf32>
  nn.yield(%y)
}

// Attention is two products around a softmax, whose logits are never halves.
// CHECK-LABEL: @attention
// CHECK:       gpu.gemm
// CHECK:       gpu.rows({{.*}}) {in_place = 0, group = 32}
// CHECK:       gpu.gemm
// WIDE-LABEL:  @attention
// WIDE-NOT:    f16
nn.graph @attention(%x: tensor<2x128x32xf32>) {
  %y = nn.attention(%x, %x, %x) {scale = 0.25} : tensor<2x128x32xf32>
  nn.yield(%y)
}

// A short row is not worth a work group.
// CHECK-LABEL: @short_rows
// CHECK-NEXT:  gpu.map
nn.graph @short_rows(%x: tensor<4000x2xf32>) {
  %y = nn.softmax(%x) {axis = 1} : tensor<4000x2xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @another_backends_region_stays
// CHECK-NEXT:  nn.neg
host.region @another_backends_region_stays(%x: tensor<4xf32>) with {backend = "cpu"} {
  %y = nn.neg(%x) : tensor<4xf32>
  nn.yield(%y)
}

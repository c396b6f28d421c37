// RUN: intarsia-opt %s -p convert-nn-to-gpu | filecheck %s
// RUN: intarsia-opt %s -p 'convert-nn-to-gpu{compute_units=128 fp16=true}' | filecheck %s --check-prefix WIDE
// RUN: intarsia-opt %s -p 'convert-nn-to-gpu{max_buffer=1048576}' | filecheck %s --check-prefix SMALL

// Images are converted at the edges only, and each layer takes its epilogue.
// CHECK-LABEL: @block
// CHECK:       gpu.map(%x) {vector = 4}
// CHECK-NEXT:    nn.transpose
// CHECK:       gpu.gemm({{.*}}) {tile = [32, 64]} : tensor<1x64x56x56xf32>
// CHECK:         nn.conv({{.*}}) {layout = "nchw"}
// CHECK-NEXT:    nn.clamp
// CHECK-NOT:   nn.transpose
// CHECK:       gpu.window({{.*}}) {width = 4}
// CHECK:       gpu.map
// CHECK-NEXT:    nn.transpose

// More units get smaller tiles. Halves pass between layers, and never across the edge.
// WIDE-LABEL: @block
// WIDE:       gpu.gemm({{.*}}) {splits = 2, half = true} : tensor<1x64x56x56xf16>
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
// WIDE-LABEL:  @short_rows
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

// Quantized images keep their channels last, where four of them are a word.
// CHECK-LABEL: @bytes
// CHECK-NOT:   nn.transpose
// CHECK:       gpu.window(%x) {width = 4}
// CHECK-NEXT:    nn.pool({{.*}}layout = "nhwc"
nn.graph @bytes(%x: tensor<1x9x9x8xi8>) {
  %y = nn.pool(%x) {combine = "max", layout = "nhwc", kernel = [2, 2]} : tensor<1x8x8x8xi8>
  nn.yield(%y)
}

// A matrix that outgrows a buffer is cut by its columns. Packed weights stay packed.
// CHECK-LABEL:  @packed
// CHECK-NEXT:   gpu.packed(%x)
// CHECK-NOT:    gpu.packed
// SMALL-LABEL:  @packed
// SMALL:        gpu.packed(%x) {{.*}} : tensor<1x1920xf32>
// SMALL:        gpu.packed(%x) {{.*}} : tensor<1x128xf32>
// SMALL:        nn.concat
nn.graph @packed(%x: tensor<1x512xf32>) {
  %codes = nn.constant 7 : tensor<2048x256xu8>
  %scales = nn.constant 0.5 : tensor<2048x16xf16>
  %y = nn.packed_matmul(%x, %codes, %scales) : tensor<1x2048xf32>
  nn.yield(%y)
}

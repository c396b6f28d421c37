// RUN: intarsia-opt %s -p merge-matmuls | filecheck %s

// CHECK-LABEL: @projections
// CHECK-NEXT: nn.constant [1.0, 3.0, 4.0, 2.0, 5.0, 6.0] : tensor<2x3xf32>
// CHECK-NEXT: nn.constant [7.0, -0.0, -0.0]
// CHECK-NEXT: nn.matmul
// CHECK-NEXT: nn.slice{{.*}} {starts = [0, 0], sizes = [4, 1]{{.*}} loc("query")
// CHECK-NEXT: nn.slice{{.*}} {starts = [0, 1], sizes = [4, 2]{{.*}} loc("key")
nn.graph @projections(%x: tensor<4x2xf32>) {
  %a = nn.constant [1.0, 2.0] : tensor<2x1xf32>
  %bias = nn.constant 7.0 : tensor<1xf32>
  %q = nn.matmul(%x, %a, %bias) : tensor<4x1xf32> loc("query")
  %b = nn.constant [3.0, 4.0, 5.0, 6.0] : tensor<2x2xf32>
  %k = nn.matmul(%x, %b) : tensor<4x2xf32> loc("key")
  nn.yield(%q, %k)
}

// CHECK-LABEL: @not_with_an_activation_nor_a_variable_weight
// CHECK-COUNT-3: nn.matmul
nn.graph @not_with_an_activation_nor_a_variable_weight(%x: tensor<2x2xf32>) {
  %a = nn.constant 1.0 : tensor<2x2xf32>
  %b = nn.constant 2.0 : tensor<2x2xf32>
  %p = nn.matmul(%x, %a) : tensor<2x2xf32>
  %q = nn.matmul(%x, %b) : tensor<2x2xf32>
  %r = nn.matmul(%x, %x) : tensor<2x2xf32>
  %g = nn.gelu(%q) : tensor<2x2xf32>
  nn.yield(%p, %g, %r)
}

// CHECK-LABEL: @packed_products_of_one_format
// CHECK: nn.packed_matmul{{.*}} : tensor<2x5xf32>
// CHECK: nn.packed_matmul{{.*}} {bits = 8} : tensor<2x4xf32>
nn.graph @packed_products_of_one_format(%x: tensor<2x32xf32>) {
  %a = nn.constant 1 : tensor<2x16xu8>
  %a_scales = nn.constant 0.5 : tensor<2x1xf16>
  %p = nn.packed_matmul(%x, %a, %a_scales) : tensor<2x2xf32>
  %b = nn.constant 2 : tensor<3x16xu8>
  %b_scales = nn.constant 0.5 : tensor<3x1xf16>
  %q = nn.packed_matmul(%x, %b, %b_scales) : tensor<2x3xf32>
  %c = nn.constant 3 : tensor<4x32xu8>
  %c_scales = nn.constant 0.5 : tensor<4x1xf16>
  %r = nn.packed_matmul(%x, %c, %c_scales) {bits = 8} : tensor<2x4xf32>
  nn.yield(%p, %q, %r)
}

// CHECK-LABEL: @only_narrow_pointwise_convolutions
// CHECK:       nn.conv{{.*}} : tensor<1x2x2x3xf32>
// CHECK:       nn.conv{{.*}} : tensor<1x2x2x4xf32>
// CHECK:       nn.conv{{.*}} : tensor<1x1x1x1xf32>
nn.graph @only_narrow_pointwise_convolutions(%x: tensor<1x2x2x8xf32>) {
  %a = nn.constant 1.0 : tensor<1x1x1x8xf32>
  %b = nn.constant 2.0 : tensor<2x1x1x8xf32>
  %c = nn.constant 3.0 : tensor<4x1x1x8xf32>
  %d = nn.constant 4.0 : tensor<1x1x1x8xf32>
  %p = nn.conv(%x, %a) {layout = "nhwc"} : tensor<1x2x2x1xf32>
  %q = nn.conv(%x, %b) {layout = "nhwc"} : tensor<1x2x2x2xf32>
  %wide = nn.conv(%x, %c) {layout = "nhwc"} : tensor<1x2x2x4xf32>
  %strided = nn.conv(%x, %d) {layout = "nhwc", strides = [2, 2]} : tensor<1x1x1x1xf32>
  nn.yield(%p, %q, %wide, %strided)
}

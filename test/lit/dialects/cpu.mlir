// RUN: intarsia-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK:      cpu.matmul(%x) {lanes = 8, tile = [2, 1], block_rows = 4, split = "columns"} : tensor<4x8xf32> body(%a: tensor<4x8xf32>) {
// CHECK:      cpu.sweep(%product) {scratch = 128, in_place = 0, parallel = true} : tensor<4x8xf32> body(%a: tensor<4x8xf32>) {
// CHECK:      cpu.chain(%image) {scratch = 1024} : tensor<1x2x2x4xf32> body(%a: tensor<1x4x4x4xf32>) {
// CHECK-NEXT:   cpu.map(%a) {merged = 2} : tensor<1x4x4x4xf32> body(%b: tensor<1x4x4x4xf32>) {
// CHECK:        cpu.depthwise(%rows) {pixels = 2} : tensor<1x2x2x4xf32> body(%b: tensor<1x4x4x4xf32>) {
nn.graph @kernels(%x: tensor<4x8xf32>, %image: tensor<1x4x4x4xf32>) {
  %product = cpu.matmul(%x) {lanes = 8, tile = [2, 1], block_rows = 4, split = "columns"} : tensor<4x8xf32> body(%a: tensor<4x8xf32>) {
    %w = nn.constant 0.5 : tensor<8x8xf32>
    %r = nn.matmul(%a, %w) : tensor<4x8xf32>
    nn.yield(%r)
  }
  %odds = cpu.sweep(%product) {scratch = 128, in_place = 0, parallel = true} : tensor<4x8xf32> body(%a: tensor<4x8xf32>) {
    %r = nn.softmax(%a) {axis = 1} : tensor<4x8xf32>
    nn.yield(%r)
  }
  %seen = cpu.chain(%image) {scratch = 1024} : tensor<1x2x2x4xf32> body(%a: tensor<1x4x4x4xf32>) {
    %rows = cpu.map(%a) {merged = 2} : tensor<1x4x4x4xf32> body(%b: tensor<1x4x4x4xf32>) {
      nn.yield(%b)
    }
    %last = cpu.depthwise(%rows) {pixels = 2} : tensor<1x2x2x4xf32> body(%b: tensor<1x4x4x4xf32>) {
      %w = nn.constant 0.5 : tensor<4x3x3x1xf32>
      %r = nn.conv(%b, %w) {layout = "nhwc", groups = 4} : tensor<1x2x2x4xf32>
      nn.yield(%r)
    }
    nn.yield(%last)
  }
  nn.yield(%odds, %seen)
}

// -----

// CHECK: cpu.sweep: it needs 128 bytes of scratch
nn.graph @too_little_scratch(%x: tensor<4x8xf32>) {
  %y = cpu.sweep(%x) : tensor<4x8xf32> body(%a: tensor<4x8xf32>) {
    %r = nn.softmax(%a) {axis = 1} : tensor<4x8xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

// -----

// CHECK: cpu.map: nn.exp has no vector form for these types
nn.graph @doubles(%x: tensor<4xf64>) {
  %y = cpu.map(%x) : tensor<4xf64> body(%a: tensor<4xf64>) {
    %r = nn.exp(%a) : tensor<4xf64>
    nn.yield(%r)
  }
  nn.yield(%y)
}

// -----

// CHECK: cpu.matmul: i16 does not give float32
nn.graph @wrong_multiply(%x: tensor<4x4xf32>) {
  %y = cpu.matmul(%x) {multiply = "i16"} : tensor<4x4xf32> body(%a: tensor<4x4xf32>) {
    %r = nn.matmul(%a, %a) : tensor<4x4xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

// RUN: intarsia-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: gpu.gemm(%x) {tile = [16, 32], depth = 16, splits = 2, half = true} : tensor<8x8xf32> body(%a: tensor<8x8xf32>) {
// CHECK: gpu.rows(%product) {in_place = 0, group = 32}
// CHECK: gpu.map(%shares) {vector = 4}
// CHECK: gpu.window(%image) {width = 2}
host.region @kernels(%x: tensor<8x8xf32>) with {backend = "gpu", driver = "gpu"} {
  %product = gpu.gemm(%x) {tile = [16, 32], depth = 16, splits = 2, half = true} : tensor<8x8xf32> body(%a: tensor<8x8xf32>) {
    %r = nn.matmul(%a, %a) : tensor<8x8xf32>
    nn.yield(%r)
  }
  %shares = gpu.rows(%product) {in_place = 0, group = 32} : tensor<8x8xf32> body(%a: tensor<8x8xf32>) {
    %r = nn.softmax(%a) {axis = 1} : tensor<8x8xf32>
    nn.yield(%r)
  }
  %logs = gpu.map(%shares) {vector = 4} : tensor<8x8xf32> body(%a: tensor<8x8xf32>) {
    %r = nn.log(%a) : tensor<8x8xf32>
    nn.yield(%r)
  }
  %image = nn.reshape(%logs) : tensor<1x1x8x8xf32>
  %y = gpu.window(%image) {width = 2} : tensor<1x1x7x7xf32> body(%a: tensor<1x1x8x8xf32>) {
    %r = nn.pool(%a) {combine = "max", layout = "nchw", kernel = [2, 2]} : tensor<1x1x7x7xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

// -----

// CHECK: gpu.gemm: its tile is too large
nn.graph @large_tile(%x: tensor<8x8xf32>) {
  %y = gpu.gemm(%x) {tile = [128, 128], depth = 16} : tensor<8x8xf32> body(%a: tensor<8x8xf32>) {
    %r = nn.matmul(%a, %a) : tensor<8x8xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

// -----

// CHECK: gpu.map: only whole vectors are loaded and stored
nn.graph @ragged_vectors(%x: tensor<7xf32>) {
  %y = gpu.map(%x) {vector = 4} : tensor<7xf32> body(%a: tensor<7xf32>) {
    %r = nn.log(%a) : tensor<7xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

// RUN: intarsia-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: its result is tensor<2xf32>
nn.graph @main(%x: tensor<2xf32>) {
  %y = nn.exp(%x) : tensor<3xf32>
  nn.yield(%y)
}

// -----

// CHECK: it does not take int32
nn.graph @main(%x: tensor<2xi32>) {
  %y = nn.exp(%x) : tensor<2xi32>
  nn.yield(%y)
}

// -----

// CHECK: it cannot have 1 operands
nn.graph @main(%x: tensor<2xf32>) {
  %y = nn.add(%x) : tensor<2xf32>
  nn.yield(%y)
}

// -----

// CHECK: the shapes [2] and [1, 2] do not broadcast
nn.graph @main(%x: tensor<2xf32>, %z: tensor<1x2xf32>) {
  %y = nn.add(%x, %z) : tensor<1x2xf32>
  nn.yield(%y)
}

// -----

// CHECK: it does not take quantized values
nn.graph @main(%x: tensor<2xi8, scale 0.5, zero 0>) {
  %y = nn.add(%x, %x) : tensor<2xi8, scale 0.5, zero 0>
  nn.yield(%y)
}

// -----

// CHECK: it needs `axis`
nn.graph @main(%x: tensor<2xf32>) {
  %y = nn.softmax(%x) : tensor<2xf32>
  nn.yield(%y)
}

// -----

// CHECK: it has no parameter `axes`
nn.graph @main(%x: tensor<2xf32>) {
  %y = nn.softmax(%x) {axes = 0} : tensor<2xf32>
  nn.yield(%y)
}

// -----

// CHECK: `form` cannot be "fast"
nn.graph @main(%x: tensor<2xf32>) {
  %y = nn.gelu(%x) {form = "fast"} : tensor<2xf32>
  nn.yield(%y)
}

// -----

// CHECK: float32[2] has no axis 1
nn.graph @main(%x: tensor<2xf32>) {
  %y = nn.softmax(%x) {axis = 1} : tensor<2xf32>
  nn.yield(%y)
}

// -----

// CHECK: float32[2] cannot be reshaped to float32[3]
nn.graph @main(%x: tensor<2xf32>) {
  %y = nn.reshape(%x) : tensor<3xf32>
  nn.yield(%y)
}

// -----

// CHECK: [0, 0] is no permutation
nn.graph @main(%x: tensor<2x2xf32>) {
  %y = nn.transpose(%x) {perm = [0, 0]} : tensor<2x2xf32>
  nn.yield(%y)
}

// -----

// CHECK: it leaves float32[4]
nn.graph @main(%x: tensor<4xf32>) {
  %y = nn.slice(%x) {starts = [1], sizes = [2], steps = [3]} : tensor<2xf32>
  nn.yield(%y)
}

// -----

// CHECK: float32[2, 3] cannot be multiplied by float32[2, 3]
nn.graph @main(%x: tensor<2x3xf32>) {
  %y = nn.matmul(%x, %x) : tensor<2x3xf32>
  nn.yield(%y)
}

// -----

// CHECK: its window is larger than its padded input
nn.graph @main(%x: tensor<1x2x2x1xf32>) {
  %y = nn.pool(%x) {combine = "max", layout = "nhwc", kernel = [3, 3]} : tensor<1x0x0x1xf32>
  nn.yield(%y)
}

// -----

// CHECK: weights float32[1, 2, 2, 2] in 2 groups do not fit
nn.graph @main(%x: tensor<1x2x2x2xf32>) {
  %y = nn.conv(%x, %x) {layout = "nhwc", groups = 2} : tensor<1x1x1x1xf32>
  nn.yield(%y)
}

// -----

// CHECK: shifts are in [1, 62]
nn.graph @main(%x: tensor<2xi32>) {
  %y = nn.rescale(%x) {multipliers = [1], shifts = [63], rounding = "single"} : tensor<2xi32>
  nn.yield(%y)
}

// -----

// CHECK: 1 scales on axis None do not fit float32[2]
nn.graph @main(%x: tensor<2xf32, scale 0.5, zero 0>) {
  %y = nn.neg(%x) : tensor<2xf32>
  nn.yield(%y)
}

// -----

// CHECK: these values do not make a int8[2]
nn.graph @main(%x: tensor<2xf32>) {
  %y = nn.constant [1, 300] : tensor<2xi8>
  nn.yield(%y)
}

// -----

// CHECK: a symbol is followed by its bounds
nn.graph @main(%x: tensor<(n[4, 1])xf32>) {
  %y = nn.neg(%x) : tensor<2xf32>
  nn.yield(%y)
}

// -----

// CHECK: carried values keep their types
nn.graph @main(%go: tensor<i1>, %x: tensor<2xf32>) {
  %y = nn.loop(%go, %x) : tensor<2xf32> body(%v: tensor<2xf32>) {
    nn.yield(%go, %go)
  }
  nn.yield(%y)
}

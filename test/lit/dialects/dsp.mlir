// RUN: intarsia-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: dsp.resize(%x) {lanes = 32, windows = 2} : tensor<1x4x4x2xi8> body(%a: tensor<1x8x8x2xi8>) {
// CHECK: dsp.product(%small) {scratch = 512, lanes = 32, multiply = "i8_dot", tile = [4, 1], pixels = 4, block_rows = 4}
// CHECK: dsp.depthwise(%small) {scratch = 704, lanes = 32, multiply = "i8_dot"}
// CHECK: dsp.map(%mixed) {in_place = 0, lanes = 32, merged = 4}
// CHECK: dsp.sweep(%sizes) {lanes = 32, direction = "across"}
// CHECK: dsp.loops(%total, %blurred)
host.region @kernels(%x: tensor<1x8x8x2xi8>) with {backend = "dsp", driver = "dsp"} {
  %small = dsp.resize(%x) {lanes = 32, windows = 2} : tensor<1x4x4x2xi8> body(%a: tensor<1x8x8x2xi8>) {
    %r = nn.resize(%a) {layout = "nhwc", size = [4, 4], mode = "nearest", coordinates = "asymmetric"} : tensor<1x4x4x2xi8>
    nn.yield(%r)
  }
  %mixed = dsp.product(%small) {scratch = 512, lanes = 32, multiply = "i8_dot", tile = [4, 1], pixels = 4, block_rows = 4} : tensor<1x4x4x2xi32> body(%a: tensor<1x4x4x2xi8>) {
    %w = nn.constant [1, 2, 3, 4] : tensor<2x1x1x2xi8>
    %r = nn.conv(%a, %w) {layout = "nhwc"} : tensor<1x4x4x2xi32>
    nn.yield(%r)
  }
  %blurred = dsp.depthwise(%small) {scratch = 704, lanes = 32, multiply = "i8_dot"} : tensor<1x1x1x2xi32> body(%a: tensor<1x4x4x2xi8>) {
    %w = nn.constant 1 : tensor<2x4x4x1xi8>
    %r = nn.conv(%a, %w) {layout = "nhwc", groups = 2} : tensor<1x1x1x2xi32>
    nn.yield(%r)
  }
  %sizes = dsp.map(%mixed) {in_place = 0, lanes = 32, merged = 4} : tensor<1x4x4x2xi32> body(%a: tensor<1x4x4x2xi32>) {
    %r = nn.abs(%a) : tensor<1x4x4x2xi32>
    nn.yield(%r)
  }
  %total = dsp.sweep(%sizes) {lanes = 32, direction = "across"} : tensor<1x1x1x2xi32> body(%a: tensor<1x4x4x2xi32>) {
    %r = nn.reduce(%a) {combine = "sum", axes = [1, 2]} : tensor<1x1x1x2xi32>
    nn.yield(%r)
  }
  %y = dsp.loops(%total, %blurred) : tensor<1x1x1x2xi32> body(%a: tensor<1x1x1x2xi32>, %b: tensor<1x1x1x2xi32>) {
    %r = nn.div(%a, %b) : tensor<1x1x1x2xi32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

// -----

// CHECK: error: {{.*}}nn.abs has no HVX form
nn.graph @floats(%x: tensor<4xf32>) {
  %y = dsp.map(%x) {lanes = 32} : tensor<4xf32> body(%a: tensor<4xf32>) {
    %r = nn.abs(%a) : tensor<4xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

// -----

// CHECK: error: {{.*}}these operands need multiply = u8_dot
nn.graph @the_wrong_instruction(%x: tensor<1x4xu8>) {
  %y = dsp.product(%x) {scratch = 512, lanes = 32, multiply = "i8_dot"} : tensor<1x2xi32> body(%a: tensor<1x4xu8>) {
    %w = nn.constant 1 : tensor<4x2xi8>
    %r = nn.matmul(%a, %w) : tensor<1x2xi32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

// -----

// CHECK: error: {{.*}}bytes of scratch
nn.graph @no_room_for_rows(%x: tensor<1x4xi8>) {
  %y = dsp.product(%x) {lanes = 32, multiply = "i8_dot"} : tensor<1x2xi32> body(%a: tensor<1x4xi8>) {
    %w = nn.constant 1 : tensor<4x2xi8>
    %r = nn.matmul(%a, %w) : tensor<1x2xi32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

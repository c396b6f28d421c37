// RUN: intarsia-opt %s --split-input-file --verify-diagnostics -p check-plan | filecheck %s

// CHECK-NOT: error
// CHECK: host.program @main
host.region @r(%x: tensor<16xf32>) with {backend = "cpu"} {
  %a = host.kernel(%x) : tensor<16xf32> attributes {at = [["arena", 0]]} body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %b = host.kernel(%x) : tensor<16xf32> attributes {at = [["arena", 64]]} body(%a0: tensor<16xf32>) {
    %r = nn.exp(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %y = host.kernel(%a, %b) : tensor<16xf32> attributes {at = [["argument", 1, 0]]} body(%a0: tensor<16xf32>, %a1: tensor<16xf32>) {
    %r = nn.add(%a0, %a1) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.program @main(%x: tensor<16xf32>) with {arena = 128} attributes {at = [["input", 0, 0]]} {
  %y = host.call_delegate(%x) {callee = "r"} : tensor<16xf32> attributes {at = [["output", 0, 0]]}
  nn.yield(%y)
}

// -----

// CHECK: error: {{.*}} it overwrites live bytes, within 60 to 124 of the arena
host.region @r(%x: tensor<16xf32>) with {backend = "cpu"} {
  %a = host.kernel(%x) : tensor<16xf32> attributes {at = [["arena", 0]]} body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %b = host.kernel(%x) : tensor<16xf32> attributes {at = [["arena", 60]]} body(%a0: tensor<16xf32>) {
    %r = nn.exp(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %y = host.kernel(%a, %b) : tensor<16xf32> attributes {at = [["argument", 1, 0]]} body(%a0: tensor<16xf32>, %a1: tensor<16xf32>) {
    %r = nn.add(%a0, %a1) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.program @main(%x: tensor<16xf32>) with {arena = 128} attributes {at = [["input", 0, 0]]} {
  %y = host.call_delegate(%x) {callee = "r"} : tensor<16xf32> attributes {at = [["output", 0, 0]]}
  nn.yield(%y)
}

// -----

// CHECK: error: {{.*}} bytes 64 to 128 are outside the arena
host.region @r(%x: tensor<16xf32>) with {backend = "cpu"} {
  %a = host.kernel(%x) : tensor<16xf32> attributes {at = [["arena", 0]]} body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %b = host.kernel(%x) : tensor<16xf32> attributes {at = [["arena", 64]]} body(%a0: tensor<16xf32>) {
    %r = nn.exp(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %y = host.kernel(%a, %b) : tensor<16xf32> attributes {at = [["argument", 1, 0]]} body(%a0: tensor<16xf32>, %a1: tensor<16xf32>) {
    %r = nn.add(%a0, %a1) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.program @main(%x: tensor<16xf32>) with {arena = 100} attributes {at = [["input", 0, 0]]} {
  %y = host.call_delegate(%x) {callee = "r"} : tensor<16xf32> attributes {at = [["output", 0, 0]]}
  nn.yield(%y)
}

// -----

// CHECK: error: {{.*}} it writes to an input
host.region @r(%x: tensor<16xf32>) with {backend = "cpu"} {
  %a = host.kernel(%x) : tensor<16xf32> attributes {at = [["arena", 0]]} body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %b = host.kernel(%x) : tensor<16xf32> attributes {at = [["argument", 0, 0]]} body(%a0: tensor<16xf32>) {
    %r = nn.exp(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %y = host.kernel(%a, %b) : tensor<16xf32> attributes {at = [["argument", 1, 0]]} body(%a0: tensor<16xf32>, %a1: tensor<16xf32>) {
    %r = nn.add(%a0, %a1) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.program @main(%x: tensor<16xf32>) with {arena = 128} attributes {at = [["input", 0, 0]]} {
  %y = host.call_delegate(%x) {callee = "r"} : tensor<16xf32> attributes {at = [["output", 0, 0]]}
  nn.yield(%y)
}

// -----

// An operand may lie in the scratch only at its port.
// CHECK: it overwrites live bytes
host.region @r(%x: tensor<64xi8>) with {backend = "npu"} {
  %y = npu.network(%x) {scratch = 256, ports = [128, 0]} : tensor<64xi8> attributes {at = [["argument", 1, 0]], scratch_at = 0} body(%a: tensor<64xi8>) {
    %b = nn.clamp(%a) {low = 0.0} : tensor<64xi8>
    nn.yield(%b)
  } tosa(%a: tensor<64xi8>) {
    %b = npu.clamp(%a) {low = 0, high = 127} : tensor<64xi8>
    nn.yield(%b)
  }
  nn.yield(%y)
}
host.program @main(%x: tensor<64xi8>) with {arena = 256, io_in_arena = true} attributes {at = [["arena", 192]]} {
  %y = host.call_delegate(%x) {callee = "r"} : tensor<64xi8> attributes {at = [["arena", 0]]}
  nn.yield(%y)
}

// -----

// It may lie there only if nothing reads it later.
// CHECK: it overwrites live bytes
host.region @r(%x: tensor<64xi8>) with {backend = "npu"} {
  %y = npu.network(%x) {scratch = 256, ports = [128, 0]} : tensor<64xi8> attributes {at = [["argument", 1, 0]], scratch_at = 0} body(%a: tensor<64xi8>) {
    %b = nn.clamp(%a) {low = 0.0} : tensor<64xi8>
    nn.yield(%b)
  } tosa(%a: tensor<64xi8>) {
    %b = npu.clamp(%a) {low = 0, high = 127} : tensor<64xi8>
    nn.yield(%b)
  }
  nn.yield(%y)
}
host.program @main(%x: tensor<64xi8>) with {arena = 256, io_in_arena = true} attributes {at = [["arena", 128]]} {
  %y = host.call_delegate(%x) {callee = "r"} : tensor<64xi8> attributes {at = [["arena", 0]]}
  nn.yield(%y, %x)
}

// -----

// A result may lie in the scratch only at its port.
// CHECK: it overwrites live bytes
host.region @r(%x: tensor<64xi8>) with {backend = "npu"} {
  %y = npu.network(%x) {scratch = 256, ports = [128, 0]} : tensor<64xi8> attributes {at = [["argument", 1, 0]], scratch_at = 0} body(%a: tensor<64xi8>) {
    %b = nn.clamp(%a) {low = 0.0} : tensor<64xi8>
    nn.yield(%b)
  } tosa(%a: tensor<64xi8>) {
    %b = npu.clamp(%a) {low = 0, high = 127} : tensor<64xi8>
    nn.yield(%b)
  }
  nn.yield(%y)
}
host.program @main(%x: tensor<64xi8>) with {arena = 256, io_in_arena = true} attributes {at = [["arena", 128]]} {
  %y = host.call_delegate(%x) {callee = "r"} : tensor<64xi8> attributes {at = [["arena", 64]]}
  nn.yield(%y)
}

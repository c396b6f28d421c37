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

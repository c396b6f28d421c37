// RUN: intarsia-opt %s | intarsia-opt - | filecheck %s

// CHECK: host.region @spare(%x: tensor<16xf32>) with {backend = "cpu"} {
// CHECK: %y = host.kernel(%x) {scratch = 32, in_place = 0} : tensor<16xf32> attributes {at = {{\[\[}}"argument", 1, 0]], scratch_at = 64} body(%a0: tensor<16xf32>) {
// CHECK: host.region @on_gpu(%x: tensor<16xf32>) with {backend = "gpu", driver = "gpu", fallback = "spare"} {
// CHECK: %y = host.kernel(%x) : tensor<16xf32> attributes {at = {{\[\[}}"argument", 1, 0]]} body(%a0: tensor<16xf32>) {
// CHECK: host.region @tail(%x: tensor<16xf32>) with {backend = "cpu"} {
// CHECK: %y = host.kernel(%x) : tensor<16xf32> attributes {at = {{\[\[}}"argument", 1, 0]]} body(%a0: tensor<16xf32>) {
// CHECK: host.program @main(%x: tensor<16xf32>) with {inputs = ["x"], outputs = ["output0", "output1"], arena = 128, spaces = {{\[\[}}"gpu", 128]]} attributes {at = {{\[\[}}"input", 0, 0]]} {
// CHECK: %{{.*}} = host.upload(%x) : tensor<16xf32> attributes {at = {{\[\[}}"device", 0]]}
// CHECK: %{{.*}} = host.submit(%{{.*}}) {callee = "on_gpu"} : tensor<16xf32> attributes {at = {{\[\[}}"device", 64]]}
// CHECK: %{{.*}} = host.download(%{{.*}}) : tensor<16xf32> attributes {at = {{\[\[}}"arena", 0]]}
// CHECK: %a = host.wait(%{{.*}}) : tensor<16xf32> attributes {at = {{\[\[}}"arena", 0]]}
// CHECK: %y = host.call_delegate(%a) {callee = "tail"} : tensor<16xf32> attributes {at = {{\[\[}}"output", 0, 0]]}
// CHECK: %{{.*}} = host.copy(%x) : tensor<16xf32> attributes {at = {{\[\[}}"output", 1, 0]]}
// CHECK: nn.yield(%y, %{{.*}})
host.region @spare(%x: tensor<16xf32>) with {backend = "cpu"} {
  %y = host.kernel(%x) {scratch = 32, in_place = 0} : tensor<16xf32> attributes {at = [["argument", 1, 0]], scratch_at = 64} body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.region @on_gpu(%x: tensor<16xf32>) with {backend = "gpu", driver = "gpu", fallback = "spare"} {
  %y = host.kernel(%x) : tensor<16xf32> attributes {at = [["argument", 1, 0]]} body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.region @tail(%x: tensor<16xf32>) with {backend = "cpu"} {
  %y = host.kernel(%x) : tensor<16xf32> attributes {at = [["argument", 1, 0]]} body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.program @main(%x: tensor<16xf32>) with {inputs = ["x"], outputs = ["output0", "output1"], arena = 128, spaces = [["gpu", 128]]} attributes {at = [["input", 0, 0]]} {
  %0 = host.upload(%x) : tensor<16xf32> attributes {at = [["device", 0]]}
  %1 = host.submit(%0) {callee = "on_gpu"} : tensor<16xf32> attributes {at = [["device", 64]]}
  %2 = host.download(%1) : tensor<16xf32> attributes {at = [["arena", 0]]}
  %a = host.wait(%2) : tensor<16xf32> attributes {at = [["arena", 0]]}
  %y = host.call_delegate(%a) {callee = "tail"} : tensor<16xf32> attributes {at = [["output", 0, 0]]}
  %3 = host.copy(%x) : tensor<16xf32> attributes {at = [["output", 1, 0]]}
  nn.yield(%y, %3)
}

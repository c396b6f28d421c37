// RUN: intarsia-opt %s --split-input-file -p keep-caches | filecheck %s
// RUN: intarsia-opt %s --split-input-file -p keep-caches,overlap-devices,assign-memory,check-plan | filecheck %s --check-prefix PLAN

// The cache is state 0, and comes back as result 0. It takes no room in the device's space, and is never copied.
// CHECK:    host.region @appends{{.*}}kept = {{\[\[}}0, 0, 0]]
// PLAN:     host.program @main{{.*}}spaces = {{\[\[}}"gpu", 128]]
// PLAN-NOT: host.copy
// PLAN:     host.region @appends
host.program @main(%at: tensor<1xi64>, %row: tensor<1x4xf32>, %cache: tensor<99x4xf32>) with {inputs = ["at", "row"], states = 1} {
  %filled = host.call_delegate(%cache, %at, %row) {callee = "appends"} : tensor<99x4xf32>
  nn.yield(%filled)
}
host.region @appends(%cache: tensor<99x4xf32>, %at: tensor<1xi64>, %row: tensor<1x4xf32>) with {backend = "gpu", driver = "gpu"} {
  %y = gpu.append(%cache, %at, %row) {in_place = 0} : tensor<99x4xf32> body(%a: tensor<99x4xf32>, %b: tensor<1xi64>, %c: tensor<1x4xf32>) {
    %r = nn.scatter(%a, %b, %c) {appends = true} : tensor<99x4xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

// -----

// A cache that is only attended to is kept too. The query is a state here, and is no cache.
// CHECK: host.region @attends{{.*}}kept = {{\[\[}}1, 1]]
host.program @main(%n: tensor<i64>, %query: tensor<1x1x1x4xf32>, %cache: tensor<1x1x9x4xf32>) with {inputs = ["n"], outputs = ["y"], states = 2} {
  %y = host.call_delegate(%query, %cache, %n) {callee = "attends"} : tensor<1x1x1x4xf32>
  nn.yield(%y, %query, %cache)
}
host.region @attends(%query: tensor<1x1x1x4xf32>, %cache: tensor<1x1x9x4xf32>, %n: tensor<i64>) with {backend = "gpu", driver = "gpu"} {
  %y = gpu.attention(%query, %cache, %n) : tensor<1x1x1x4xf32> body(%a: tensor<1x1x1x4xf32>, %b: tensor<1x1x9x4xf32>, %c: tensor<i64>) {
    %r = nn.cache_attention(%a, %b, %b, %c) : tensor<1x1x1x4xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

// -----

// The cache as it was is an output, so it cannot be appended to in place.
// CHECK-NOT: kept
host.program @main(%at: tensor<1xi64>, %row: tensor<1x4xf32>, %cache: tensor<99x4xf32>) with {inputs = ["at", "row"], outputs = ["before"], states = 1} {
  %filled = host.call_delegate(%cache, %at, %row) {callee = "copies"} : tensor<99x4xf32>
  nn.yield(%cache, %filled)
}
host.region @copies(%cache: tensor<99x4xf32>, %at: tensor<1xi64>, %row: tensor<1x4xf32>) with {backend = "gpu", driver = "gpu"} {
  %y = gpu.append(%cache, %at, %row) {in_place = 0} : tensor<99x4xf32> body(%a: tensor<99x4xf32>, %b: tensor<1xi64>, %c: tensor<1x4xf32>) {
    %r = nn.scatter(%a, %b, %c) {appends = true} : tensor<99x4xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

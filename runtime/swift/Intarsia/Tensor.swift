import CIntarsia

/// The element types of `inta_type`, with its numbers.
public enum ElementType: UInt32, Sendable {
    case bool, int8, uint8, int16, uint16, int32, uint32, int64, uint64, float16, float32, float64

    public var bytes: Int { inta_type_size(inta_type(rawValue: rawValue)) }
}

/// A Swift type that a tensor can hold.
public protocol Scalar { static var elementType: ElementType { get } }
extension Bool: Scalar { public static var elementType: ElementType { .bool } }
extension Int8: Scalar { public static var elementType: ElementType { .int8 } }
extension UInt8: Scalar { public static var elementType: ElementType { .uint8 } }
extension Int16: Scalar { public static var elementType: ElementType { .int16 } }
extension UInt16: Scalar { public static var elementType: ElementType { .uint16 } }
extension Int32: Scalar { public static var elementType: ElementType { .int32 } }
extension UInt32: Scalar { public static var elementType: ElementType { .uint32 } }
extension Int64: Scalar { public static var elementType: ElementType { .int64 } }
extension UInt64: Scalar { public static var elementType: ElementType { .uint64 } }
extension Float: Scalar { public static var elementType: ElementType { .float32 } }
extension Double: Scalar { public static var elementType: ElementType { .float64 } }
#if arch(arm64)
extension Float16: Scalar { public static var elementType: ElementType { .float16 } }
#endif

/// A dense, row-major tensor. A run reads its memory in place, so one tensor can be filled again for each run.
public final class Tensor {
    public let type: ElementType
    public internal(set) var shape: [Int]
    private let memory: UnsafeMutableRawBufferPointer

    /// Makes a tensor of zeros.
    public init(_ type: ElementType, shape: [Int]) throws {
        let size = shape.reduce(Double(type.bytes)) { $0 * Double($1) }
        guard shape.count <= Int(INTA_MAX_RANK), shape.allSatisfy({ $0 >= 0 }), size < 0x1p40 else {
            throw IntarsiaError(.badArgument, "A tensor cannot have the shape \(shape).")
        }
        self.type = type
        self.shape = shape
        memory = UnsafeMutableRawBufferPointer.allocate(byteCount: Int(size), alignment: 64)
        memory.initializeMemory(as: UInt8.self, repeating: 0)
    }

    /// Makes a tensor with a copy of the values.
    public convenience init<T: Scalar>(_ values: [T], shape: [Int]) throws {
        try self.init(T.elementType, shape: shape)
        guard values.count * type.bytes == memory.count else {
            throw IntarsiaError(.badArgument, "The shape \(shape) does not have \(values.count) values.")
        }
        values.withUnsafeBytes { self.memory.copyMemory(from: $0) }
    }

    deinit { memory.deallocate() }

    public func withUnsafeMutableBytes<Value>(_ body: (UnsafeMutableRawBufferPointer) throws -> Value) rethrows -> Value {
        let used = UnsafeMutableRawBufferPointer(start: memory.baseAddress, count: shape.reduce(type.bytes, *))
        return try withExtendedLifetime(self) { try body(used) }
    }

    /// Returns a copy of the values, which must be of that type.
    public func values<T: Scalar>(as _: T.Type) throws -> [T] {
        guard T.elementType == type else {
            throw IntarsiaError(.badArgument, "The tensor is \(type), not \(T.elementType).")
        }
        return self.withUnsafeMutableBytes { Array($0.bindMemory(to: T.self)) }
    }

    var descriptor: inta_tensor {
        var tensor = inta_tensor()
        tensor.data = memory.baseAddress
        tensor.capacity = memory.count
        tensor.type = inta_type(rawValue: type.rawValue)
        tensor.rank = UInt32(shape.count)
        let dimensions = shape.map { Int64($0) }
        Swift.withUnsafeMutableBytes(of: &tensor.shape) { target in
            dimensions.withUnsafeBytes { target.copyMemory(from: $0) }
        }
        return tensor
    }
}

/// Reads the start of a C array of sizes, which Swift imports as a tuple.
func sizes<Tuple>(_ tuple: Tuple, rank: UInt32) -> [Int] {
    withUnsafeBytes(of: tuple) { bytes in bytes.bindMemory(to: Int64.self).prefix(Int(rank)).map { Int($0) } }
}

import CIntarsia
import Foundation

/// Reports any failure. Its message gives the cause and the remedy.
public struct IntarsiaError: LocalizedError {
    /// The failures of `inta_status`, with its numbers.
    public enum Code: UInt32, Sendable {
        case badFile = 1, unsupported, badArgument, outOfMemory, modelFailed
        case deviceFailed, deviceLost, timedOut, cancelled, badSignature
    }

    public let code: Code
    public let message: String
    public var errorDescription: String? { message }

    init(_ code: Code, _ message: String) {
        self.code = code
        self.message = message
    }
}

/// Calls a function of the C library, and throws what it reports.
func check(_ call: (UnsafeMutablePointer<inta_error>) -> inta_status) throws {
    var error = inta_error()
    let status = call(&error)
    if status == INTA_OK { return }
    let message = withUnsafeBytes(of: &error) { bytes in
        String(decoding: bytes.dropFirst(MemoryLayout<inta_status>.size).prefix(while: { $0 != 0 }), as: UTF8.self)
    }
    throw IntarsiaError(IntarsiaError.Code(rawValue: status.rawValue) ?? .unsupported, message)
}

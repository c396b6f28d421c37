package org.intarsia;

import static org.intarsia.IntarsiaException.badArgument;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/** A dense, row-major tensor in a direct buffer, which a run reads or writes in place. */
public final class Tensor {
  /** The element types of inta_type, in its order. A BOOL is one byte that is 0 or 1. */
  public enum Type {
    BOOL(1), INT8(1), UINT8(1), INT16(2), UINT16(2), INT32(4), UINT32(4), INT64(8), UINT64(8), FLOAT16(2), FLOAT32(4),
    FLOAT64(8);

    public final int bytes;

    Type(int bytes) {
      this.bytes = bytes;
    }
  }

  public final Type type;
  final long[] shape;
  final ByteBuffer data;

  private Tensor(Type type, long[] shape, ByteBuffer data) {
    this.type = type;
    this.shape = shape;
    this.data = data;
  }

  /** Returns a tensor of zeros. */
  public static Tensor allocate(Type type, long... shape) {
    return wrap(ByteBuffer.allocateDirect(byteCount(type, shape)), type, shape);
  }

  /** Returns a tensor that shares a direct buffer's memory, from its position on. The bytes are little-endian. */
  public static Tensor wrap(ByteBuffer buffer, Type type, long... shape) {
    long[] own = shape.clone();
    int size = byteCount(type, own);
    if (!buffer.isDirect()) throw badArgument("A tensor needs a direct buffer. Use ByteBuffer.allocateDirect.");
    ByteBuffer data = buffer.slice();
    if (data.capacity() < size)
      throw badArgument(type + Arrays.toString(own) + " needs " + size + " bytes, not " + data.capacity() + ".");
    ((Buffer) data).limit(size); // ByteBuffer's own limit() is missing before Java 9.
    return new Tensor(type, own, data.slice());
  }

  /** Returns a FLOAT32 tensor with a copy of the values. */
  public static Tensor of(float[] values, long... shape) {
    Tensor tensor = holding(values.length, Type.FLOAT32, shape);
    tensor.buffer().asFloatBuffer().put(values);
    return tensor;
  }

  /** Returns an INT32 tensor with a copy of the values. */
  public static Tensor of(int[] values, long... shape) {
    Tensor tensor = holding(values.length, Type.INT32, shape);
    tensor.buffer().asIntBuffer().put(values);
    return tensor;
  }

  /** Returns an INT64 tensor with a copy of the values. */
  public static Tensor of(long[] values, long... shape) {
    Tensor tensor = holding(values.length, Type.INT64, shape);
    tensor.buffer().asLongBuffer().put(values);
    return tensor;
  }

  public long[] shape() {
    return shape.clone();
  }

  /** Returns a new view of the tensor's own memory, in the machine's byte order. */
  public ByteBuffer buffer() {
    return data.duplicate().order(ByteOrder.nativeOrder());
  }

  /** Returns a copy of a FLOAT32 tensor's values. */
  public float[] floats() {
    if (type != Type.FLOAT32) throw badArgument("The tensor is " + type + ", not FLOAT32. Read it through buffer().");
    float[] values = new float[data.capacity() / type.bytes];
    buffer().asFloatBuffer().get(values);
    return values;
  }

  @Override
  public String toString() {
    return type + Arrays.toString(shape);
  }

  private static Tensor holding(int count, Type type, long[] shape) {
    int needed = byteCount(type, shape) / type.bytes;
    if (count != needed)
      throw badArgument("The shape " + Arrays.toString(shape) + " needs " + needed + " values, not " + count + ".");
    return allocate(type, shape);
  }

  private static int byteCount(Type type, long[] shape) {
    double bytes = type.bytes;
    for (long size : shape) bytes *= size < 0 ? Double.NaN : size;
    if (shape.length > Native.MAX_RANK || !(bytes <= Integer.MAX_VALUE))
      throw badArgument("A tensor cannot have the shape " + Arrays.toString(shape) + ". A buffer holds under 2 GiB.");
    return (int) bytes;
  }
}

package org.intarsia;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;

/** One entry point of a model. All entries share its weights and a session's state. */
public final class Entry {
  /** Describes an input or an output. */
  public static final class Port {
    public final String name;
    public final Tensor.Type type;
    /** A quantized value stands for {@code scale * (value - zeroPoint)}. The scale is 0 if it is not quantized. */
    public final double scale;
    public final int zeroPoint;
    private final long[] minShape, shape;

    private Port(String name, long[] numbers, double scale) {
      int rank = (int) numbers[1];
      this.name = name;
      this.scale = scale;
      type = Tensor.Type.values()[(int) numbers[0]];
      zeroPoint = (int) numbers[2];
      minShape = Arrays.copyOfRange(numbers, 3, 3 + rank);
      shape = Arrays.copyOfRange(numbers, 3 + rank, 3 + 2 * rank);
    }

    public long[] minShape() {
      return minShape.clone();
    }

    /** Returns the largest shape, where it varies. */
    public long[] shape() {
      return shape.clone();
    }

    @Override
    public String toString() {
      return "'" + name + "'";
    }
  }

  public final String name;
  public final List<Port> inputs, outputs;
  final int number;

  Entry(long handle, int number) {
    this.number = number;
    name = Native.text(Native.entryName(handle, number));
    inputs = ports(handle, false);
    outputs = ports(handle, true);
  }

  private List<Port> ports(long handle, boolean areOutputs) {
    List<Port> ports = new ArrayList<>();
    long[] numbers = new long[3 + 2 * Native.MAX_RANK];
    double[] scale = new double[1];
    for (byte[] name; (name = Native.tensor(handle, number, areOutputs, ports.size(), numbers, scale)) != null; )
      ports.add(new Port(Native.text(name), numbers, scale[0]));
    return Collections.unmodifiableList(ports);
  }
}

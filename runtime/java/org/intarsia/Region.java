package org.intarsia;

/** What happened to one region of the model in a run. */
public final class Region {
  public final String name;
  /** The backend that was planned. */
  public final String backend;
  /** Why the region fell back to the CPU, or null. */
  public final String cause;
  /** The start is counted from that of the run. */
  public final long startNanos, durationNanos;

  Region(byte[][] texts, long[] times) {
    name = Native.text(texts[0]);
    backend = Native.text(texts[1]);
    cause = Native.text(texts[2]);
    startNanos = times[0];
    durationNanos = times[1];
  }
}

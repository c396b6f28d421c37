package org.intarsia;

import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.TimeUnit;

/** Says how a session is loaded. Each method returns this object, so that calls can be chained. */
public final class Options {
  int threads;
  boolean fallback = true;
  long deadlineMicros;
  String plan = "", denylist = "";
  final Map<String, String> driverOptions = new LinkedHashMap<>();
  Verifier verifier;
  Transport transport = Transport.PLATFORM;

  /** Refuses an artifact that was not signed by this Ed25519 key, which is given as the text of its PEM file. */
  public Options publicKey(String pem) {
    return verifier(new PlatformVerifier(pem));
  }

  /** Refuses an artifact whose signature the verifier does not accept. This is for a platform without Ed25519. */
  public Options verifier(Verifier verifier) {
    this.verifier = Objects.requireNonNull(verifier);
    return this;
  }

  /** Sets the threads for CPU kernels. The default is one, or one for each big core of a chip with little ones. */
  public Options threads(int threads) {
    this.threads = threads;
    return this;
  }

  /** Says whether the CPU takes over from a failed device, as it does by default. */
  public Options fallback(boolean fallback) {
    this.fallback = fallback;
    return this;
  }

  /** Gives up on a device that takes longer than this over a region. */
  public Options deadline(long time, TimeUnit unit) {
    deadlineMicros = unit.toMicros(time);
    return this;
  }

  /** Keeps only the plans of this name. */
  public Options plan(String name) {
    plan = Objects.requireNonNull(name);
    return this;
  }

  /** Takes the text of a denylist. */
  public Options denylist(String text) {
    denylist = Objects.requireNonNull(text);
    return this;
  }

  /** Adds a driver's setting, such as {@code remote.url}. */
  public Options driverOption(String key, String value) {
    driverOptions.put(Objects.requireNonNull(key), Objects.requireNonNull(value));
    return this;
  }

  /** Sends the {@code remote} backend's requests through the application's own HTTP client. */
  public Options transport(Transport transport) {
    this.transport = Objects.requireNonNull(transport);
    return this;
  }
}

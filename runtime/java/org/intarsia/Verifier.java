package org.intarsia;

/** Checks an artifact's signature. {@link Options#publicKey} makes one from the platform's own cryptography. */
public interface Verifier {
  /** Returns whether this is the Ed25519 signature of the message by a key that the application trusts. */
  boolean verify(byte[] message, byte[] signature);
}

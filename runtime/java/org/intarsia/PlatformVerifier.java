package org.intarsia;

import java.io.ByteArrayOutputStream;
import java.security.GeneralSecurityException;
import java.security.KeyFactory;
import java.security.Provider;
import java.security.PublicKey;
import java.security.Security;
import java.security.Signature;
import java.security.spec.X509EncodedKeySpec;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Checks signatures with the first installed security provider that has Ed25519. */
final class PlatformVerifier implements Verifier {
  private static final String ALGORITHM = "Ed25519";
  private static final Pattern PEM = Pattern.compile("-----BEGIN PUBLIC KEY-----([^-]*)-----END");
  private static final String DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

  private final Provider provider = provider();
  private final PublicKey key;

  PlatformVerifier(String pem) {
    Matcher found = PEM.matcher(String.valueOf(pem));
    try {
      byte[] encoded = decoded(found.find() ? found.group(1) : "");
      key = KeyFactory.getInstance(ALGORITHM, provider).generatePublic(new X509EncodedKeySpec(encoded));
    } catch (GeneralSecurityException cause) {
      String message = "The public key is not an Ed25519 public key. Give the text of its PEM file.";
      throw new IntarsiaException(IntarsiaException.Code.BAD_ARGUMENT, message, cause);
    }
  }

  @Override
  public boolean verify(byte[] message, byte[] signature) {
    try {
      Signature check = Signature.getInstance(ALGORITHM, provider);
      check.initVerify(key);
      check.update(message);
      return check.verify(signature);
    } catch (GeneralSecurityException malformed) {
      return false;
    }
  }

  /** Android's key store may offer the algorithm, but takes only the keys that it holds itself. */
  private static Provider provider() {
    for (Provider each : Security.getProviders())
      if (!each.getName().startsWith("AndroidKeyStore")
          && each.getService("KeyFactory", ALGORITHM) != null
          && each.getService("Signature", ALGORITHM) != null) return each;
    String message = "This platform has no Ed25519. Add a security provider that has, or give Options a verifier.";
    throw new IntarsiaException(IntarsiaException.Code.UNSUPPORTED, message, null);
  }

  /** Android has java.util.Base64 only from API 26. */
  private static byte[] decoded(String base64) {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    int bits = 0, count = 0;
    for (char digit : base64.toCharArray()) {
      if (DIGITS.indexOf(digit) < 0) continue;
      bits = bits << 6 | DIGITS.indexOf(digit);
      if ((count += 6) >= 8) bytes.write(bits >> (count -= 8));
    }
    return bytes.toByteArray();
  }
}

# The native library finds these by name.
-keep class org.intarsia.Native { *; }
-keep interface org.intarsia.Transport
-keep interface org.intarsia.Verifier { *; }
-keepclassmembers class * implements org.intarsia.Verifier { boolean verify(byte[], byte[]); }

<manifest xmlns:android="http://schemas.android.com/apk/res/android">
    <application>
        <!-- From API 31 on, the gpu driver can open a vendor's OpenCL only if it is named here. -->
        <uses-native-library android:name="libOpenCL.so" android:required="false" />
        <uses-native-library android:name="libOpenCL-pixel.so" android:required="false" />
        <uses-native-library android:name="libGLES_mali.so" android:required="false" />
    </application>
</manifest>

// In settings.gradle.kts: include(":intarsia"). In the application: implementation(project(":intarsia")).
plugins { id("com.android.library") }

android {
    namespace = "org.intarsia"
    compileSdk = 35
    defaultConfig {
        minSdk = $min_sdk
        consumerProguardFiles("consumer-rules.pro")
        ndk { abiFilters += listOf("arm64-v8a", "armeabi-v7a", "x86_64") }
        externalNativeBuild { cmake { targets += "intarsia_jni" } }
    }
    compileOptions {
        sourceCompatibility = JavaVersion.VERSION_1_8
        targetCompatibility = JavaVersion.VERSION_1_8
    }
    externalNativeBuild { cmake { path = file("CMakeLists.txt") } }
}

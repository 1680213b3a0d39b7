//! Run-time choice of the host's vector instructions.

/// Runs `body`, compiled for AVX2 and FMA if the host has them. Only what is inlined into it gains, so
/// the closure and the hot functions under it are `#[inline(always)]`.
#[inline(always)]
pub(crate) fn vectorised<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the host has both features.
        return unsafe { with_avx2(body) };
    }
    body()
}

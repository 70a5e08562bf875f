# Sets <result> to the options that link against the glibc 2.28 which scripts/portable-libraries has
# put under <prefix>. A function that this glibc lacks then fails the link, and not a user's run.
function(old_glibc_options result prefix)
  set(sysroot ${prefix}/conda/x86_64-conda-linux-gnu/sysroot)
  set(${result} --sysroot=${sysroot} -B${sysroot}/usr/lib64 -L${sysroot}/usr/lib64
      LINKER:--no-undefined,--gc-sections,-z,relro,-z,noexecstack PARENT_SCOPE)
endfunction()

/* Has the portable program's OpenSSL trust the certificate authorities of whichever distribution it
 * runs on. By itself it knows only Debian's place. SSL_CERT_FILE and SSL_CERT_DIR work as ever. */

/* The names are the linker's.
 * NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming) */
#include <stddef.h>
#include <unistd.h>

const char* __real_X509_get_default_cert_file(void);

/* The linker's --wrap sends OpenSSL's own calls here. */
const char* __wrap_X509_get_default_cert_file(void) {
  static const char* const bundles[] = {
      "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Arch, Gentoo */
      "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Red Hat, Fedora, Amazon Linux */
      "/etc/pki/tls/certs/ca-bundle.crt",                  /* Their older name for it */
      "/etc/ssl/ca-bundle.pem",                            /* SUSE */
      "/etc/ssl/cert.pem",                                 /* OpenSSL's own layout */
  };
  for (size_t i = 0; i < sizeof bundles / sizeof *bundles; ++i) {
    if (access(bundles[i], R_OK) == 0) return bundles[i];
  }
  return __real_X509_get_default_cert_file();
}

/* NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming) */

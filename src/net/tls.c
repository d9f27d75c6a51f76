/* SPDX-License-Identifier: Apache-2.0 */
#include "net/tls.h"

#include "base/codec.h"
#include "base/error.h"
#include "net/openssl.h"

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <string.h>

#define IDENTITY "gpuwire"
#define SECRET_LABEL "gpuwire pre-shared key 1"
#define EXPORTER_LABEL "EXPERIMENTAL gpuwire connection"

struct gw_tls {
    SSL_CTX *context;
    uint8_t secret[GW_TOKEN_SIZE];
};

static SSL *ssl_of(struct gw_session *session)
{
    return (SSL *)session;
}

static SSL_SESSION *keyed_session(SSL *ssl)
{
    static const unsigned char aes_128_gcm_sha256[] = {0x13, 0x01};
    const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, aes_128_gcm_sha256);
    SSL_SESSION *session = SSL_SESSION_new();

    if (session && cipher &&
        SSL_SESSION_set1_master_key(session, SSL_get_app_data(ssl), GW_TOKEN_SIZE) &&
        SSL_SESSION_set_cipher(session, cipher) &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
        return session;
    SSL_SESSION_free(session);
    return NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const unsigned char **identity, size_t *length,
                     SSL_SESSION **session)
{
    (void)digest;
    *identity = (const unsigned char *)IDENTITY;
    *length = strlen(IDENTITY);
    *session = keyed_session(ssl);
    return *session != NULL;
}

static int find_key(SSL *ssl, const unsigned char *identity, size_t length, SSL_SESSION **session)
{
    bool ours = length == strlen(IDENTITY) && memcmp(identity, IDENTITY, length) == 0;
    *session = ours ? keyed_session(ssl) : NULL;
    return *session != NULL;
}

static bool configure(struct gw_tls *tls, const char *key)
{
    SSL_CTX *context = tls->context;

    SSL_CTX_set_psk_use_session_callback(context, offer_key);
    SSL_CTX_set_psk_find_session_callback(context, find_key);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_read_ahead(context, 1);
    return HMAC(EVP_sha256(), SECRET_LABEL, sizeof SECRET_LABEL - 1, (const unsigned char *)key,
                strlen(key), tls->secret, NULL) &&
           SSL_CTX_set_num_tickets(context, 0) &&
           SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256");
}

static int open_context(struct gw_tls *tls, const char *key)
{
    tls->context = SSL_CTX_new(TLS_method());
    return tls->context && configure(tls, key) ? 0 : gw_fail_openssl(-EIO, "cannot set up TLS 1.3");
}

int gw_tls_open(const char *key, struct gw_tls **tls)
{
    struct gw_tls *made = calloc(1, sizeof *made);
    if (!made)
        return gw_fail_memory();
    int status = GW_WITH_OPENSSL(open_context(made, key));
    if (status)
        gw_tls_close(made);
    else
        *tls = made;
    return status;
}

void gw_tls_close(struct gw_tls *tls)
{
    if (!tls)
        return;
    if (gw_openssl_enter() == 0) {
        SSL_CTX_free(tls->context);
        gw_openssl_leave(0);
    }
    explicit_bzero(tls->secret, sizeof tls->secret);
    free(tls);
}

static int derive_for(const struct gw_tls *tls, const char *purpose, uint8_t *secret)
{
    return HMAC(EVP_sha256(), tls->secret, sizeof tls->secret, (const unsigned char *)purpose,
                strlen(purpose), secret, NULL)
               ? 0
               : gw_fail_openssl(-EIO, "cannot derive a secret from the key");
}

int gw_tls_secret(const struct gw_tls *tls, const char *purpose, uint8_t secret[GW_TOKEN_SIZE])
{
    return GW_WITH_OPENSSL(derive_for(tls, purpose, secret));
}

static int draw(void *bytes, size_t length)
{
    return RAND_bytes(bytes, (int)length) == 1 ? 0 : gw_fail_openssl(-EIO, "no random numbers");
}

int gw_random(void *bytes, size_t length)
{
    return GW_WITH_OPENSSL(draw(bytes, length));
}

static int open_session(struct gw_tls *tls, int fd, bool is_client, struct gw_session **session)
{
    SSL *ssl = SSL_new(tls->context);

    if (!ssl || !SSL_set_app_data(ssl, tls->secret) || !SSL_set_fd(ssl, fd)) {
        SSL_free(ssl);
        return gw_fail_openssl(-ENOMEM, "cannot start a TLS session");
    }
    if (is_client)
        SSL_set_connect_state(ssl);
    else
        SSL_set_accept_state(ssl);
    *session = (struct gw_session *)ssl;
    return 0;
}

int gw_session_open(struct gw_tls *tls, int fd, bool is_client, struct gw_session **session)
{
    return GW_WITH_OPENSSL(open_session(tls, fd, is_client, session));
}

void gw_session_close(struct gw_session *session)
{
    if (session && gw_openssl_enter() == 0) {
        SSL_free(ssl_of(session));
        gw_openssl_leave(0);
    }
}

static bool must_wait(SSL *ssl, int result)
{
    int error = SSL_get_error(ssl, result);
    return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
}

static int fail_closed(void)
{
    bool silent = errno == ETIMEDOUT || errno == EHOSTUNREACH;

    ERR_clear_error();
    return silent ? gw_fail(-ECONNRESET, "the peer's host has stopped answering")
                  : gw_fail_closed();
}

static int shake_hands(SSL *ssl)
{
    int result = SSL_do_handshake(ssl);
    /* A server with a certificate completes a handshake without knowing the key. */
    if (result == 1)
        return SSL_session_reused(ssl) ? 0 : gw_fail(-EPROTO, "it speaks TLS, but is not gpuwire");
    if (must_wait(ssl, result))
        return -EAGAIN;

    int reason = ERR_GET_REASON(ERR_peek_error());
    /* OpenSSL versions answer a key that does not match with either alert. */
    if (reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR || reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER)
        return gw_fail_openssl(-EACCES, "the keys differ");
#ifdef SSL_R_UNEXPECTED_EOF_WHILE_READING
    if (reason == SSL_R_UNEXPECTED_EOF_WHILE_READING)
        return fail_closed();
#endif
    return reason ? gw_fail_openssl(-EPROTO, "what answers there is not gpuwire") : fail_closed();
}

int gw_session_handshake(struct gw_session *session)
{
    return GW_WITH_OPENSSL(shake_hands(ssl_of(session)));
}

bool gw_session_has_shown_key(struct gw_session *session)
{
    return SSL_session_reused(ssl_of(session));
}

static int after_io(SSL *ssl, int result)
{
    if (result == 1)
        return 0;
    if (must_wait(ssl, result))
        return -EAGAIN;
    bool reset = SSL_get_error(ssl, result) == SSL_ERROR_SYSCALL &&
                 (errno == ECONNRESET || errno == ECONNABORTED);
    int status = fail_closed();
    return reset ? -ENETRESET : status;
}

int gw_session_read(struct gw_session *session, void *bytes, size_t size, size_t *count)
{
    SSL *ssl = ssl_of(session);
    return GW_WITH_OPENSSL(after_io(ssl, SSL_read_ex(ssl, bytes, size, count)));
}

int gw_session_write(struct gw_session *session, const void *bytes, size_t size, size_t *count)
{
    SSL *ssl = ssl_of(session);
    return GW_WITH_OPENSSL(after_io(ssl, SSL_write_ex(ssl, bytes, size, count)));
}

static int export_secret(SSL *ssl, uint8_t secret[GW_TOKEN_SIZE])
{
    if (SSL_export_keying_material(ssl, secret, GW_TOKEN_SIZE, EXPORTER_LABEL,
                                   sizeof EXPORTER_LABEL - 1, NULL, 0, 0) != 1)
        return gw_fail_openssl(-EIO, "cannot derive a connection's secret");
    return 0;
}

int gw_session_secret(struct gw_session *session, uint8_t secret[GW_TOKEN_SIZE])
{
    return GW_WITH_OPENSSL(export_secret(ssl_of(session), secret));
}

static int derive(const uint8_t *secret, uint64_t number, uint8_t *derived)
{
    uint8_t bytes[sizeof number];
    struct gw_writer writer = gw_writer(bytes, sizeof bytes);

    gw_write_u64(&writer, number);
    return HMAC(EVP_sha256(), secret, GW_TOKEN_SIZE, bytes, sizeof bytes, derived, NULL)
               ? 0
               : gw_fail_openssl(-EIO, "cannot derive a socket's secret");
}

int gw_derive_secret(const uint8_t secret[GW_TOKEN_SIZE], uint64_t number,
                     uint8_t derived[GW_TOKEN_SIZE])
{
    return GW_WITH_OPENSSL(derive(secret, number, derived));
}

bool gw_secrets_match(const uint8_t a[GW_TOKEN_SIZE], const uint8_t b[GW_TOKEN_SIZE])
{
    return CRYPTO_memcmp(a, b, GW_TOKEN_SIZE) == 0;
}

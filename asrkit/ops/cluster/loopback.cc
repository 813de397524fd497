// Replaces bind() through LD_PRELOAD, so that a socket that asks for every interface is bound to
// the address in $ASRKIT_LOOPBACK. cli/_loopback.py loads it.
#include <arpa/inet.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

extern "C" __attribute__((visibility("default"))) int bind(int socket, const sockaddr* address,
                                                           socklen_t size) noexcept {
  union {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
  } narrowed = {};
  const char* loopback = std::getenv("ASRKIT_LOOPBACK");
  if (loopback && address && size <= sizeof narrowed) {
    std::memcpy(&narrowed, address, size);
    const int family = narrowed.any.sa_family;
    void* host = nullptr;
    if (family == AF_INET && narrowed.v4.sin_addr.s_addr == INADDR_ANY) {
      host = &narrowed.v4.sin_addr;
    } else if (family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&narrowed.v6.sin6_addr)) {
      host = &narrowed.v6.sin6_addr;
    }
    if (host && inet_pton(family, loopback, host) != 1) {  // gRPC goes on to the other family.
      errno = EADDRNOTAVAIL;
      return -1;
    }
    address = &narrowed.any;
  }
  return syscall(SYS_bind, socket, address, size);
}

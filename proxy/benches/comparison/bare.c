// The least that a server can do: one read and one write for each request.
//
// usage: bare PORT FOLDER COUNT, where FOLDER holds 000000.bin, 000001.bin and so on.
// It parses nothing but the file's number, and trusts each read to hold one whole request.
// Small replies are prebuilt. Large bodies go by sendfile from a file that is already open.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/sendfile.h>
#include <unistd.h>

enum { LARGEST_COPIED = 16 << 10, LONGEST_HEAD = 64, EVENTS = 256 };

// The bytes to send from memory, and then those to send from the file.
struct reply {
    char *bytes;
    off_t length, file_length;
    int file;
};

struct connection {
    int socket;
    struct reply *reply;
    off_t sent, file_sent;
};

static struct reply *replies;
static unsigned count;

static struct reply prepare(const char *folder, unsigned number) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%06u.bin", folder, number);
    int file = open(path, O_RDONLY);
    if (file < 0) err(1, "%s", path);
    off_t size = lseek(file, 0, SEEK_END), copied = size <= LARGEST_COPIED ? size : 0;
    char *bytes = malloc(LONGEST_HEAD + copied);
    int head = sprintf(bytes, "HTTP/1.1 200 OK\r\nContent-Length: %ld\r\n\r\n", size);
    if (pread(file, bytes + head, copied, 0) != copied) err(1, "%s", path);
    return (struct reply){bytes, head + copied, size - copied, file};
}

// Says whether the connection goes on.
static int serve(struct connection *it) {
    if (!it->reply) {
        char request[1024];
        ssize_t length = read(it->socket, request, sizeof request - 1);
        if (length <= 0) return length < 0 && errno == EAGAIN;
        request[length] = 0;
        char *digits = strpbrk(request, "0123456789");
        if (!digits) return 0;
        *it = (struct connection){it->socket, &replies[strtoul(digits, NULL, 10) % count], 0, 0};
    }
    struct reply *reply = it->reply;
    while (it->sent < reply->length) {
        int flags = reply->file_length ? MSG_MORE : 0;
        ssize_t sent = send(it->socket, reply->bytes + it->sent, reply->length - it->sent, flags);
        if (sent < 0) return errno == EAGAIN;
        it->sent += sent;
    }
    while (it->file_sent < reply->file_length) {
        off_t left = reply->file_length - it->file_sent;
        if (sendfile(it->socket, reply->file, &it->file_sent, left) < 0) return errno == EAGAIN;
    }
    it->reply = NULL;
    return 1;
}

static void admit(int listener, int poller) {
    struct connection *it = calloc(1, sizeof *it);
    it->socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
    struct epoll_event event = {EPOLLIN | EPOLLOUT | EPOLLET, {.ptr = it}};
    if (epoll_ctl(poller, EPOLL_CTL_ADD, it->socket, &event)) err(1, "accept");
}

int main(int argc, char **argv) {
    if (argc != 4) errx(2, "usage: bare PORT FOLDER COUNT");
    signal(SIGPIPE, SIG_IGN);
    count = atoi(argv[3]);
    replies = calloc(count, sizeof *replies);
    for (unsigned number = 0; number < count; number++) replies[number] = prepare(argv[2], number);

    struct sockaddr_in address = {AF_INET, htons(atoi(argv[1])), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), poller = epoll_create1(0), on = 1;
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (bind(listener, &address, sizeof address) || listen(listener, 4096)) err(1, "listen");
    epoll_ctl(poller, EPOLL_CTL_ADD, listener, &(struct epoll_event){EPOLLIN, {.ptr = NULL}});

    for (;;) {
        struct epoll_event events[EVENTS];
        for (int i = 0, ready = epoll_wait(poller, events, EVENTS, -1); i < ready; i++) {
            struct connection *it = events[i].data.ptr;
            if (!it) {
                admit(listener, poller);
            } else if (!serve(it)) {
                close(it->socket);
                free(it);
            }
        }
    }
}

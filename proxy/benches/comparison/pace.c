// Sends requests at a fixed rate, which wrk cannot, and prints their latency as one JSON line.
//
// usage: pace PORT REQUESTS CONNECTIONS RATE SECONDS, where the file REQUESTS holds raw requests
// that each end with a zero byte. A latency runs from when the request was due, so one that had to
// wait for a free connection is charged for that. The loop spins, so that it is never late itself.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum { EVENTS = 64, PATIENCE_SECONDS = 60 };

struct connection {
    int socket;
    double due;
    // Bytes of the body yet to come. Zero until the head has arrived.
    long left;
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int ascending(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

static struct connection *open_connection(int port, int poller) {
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    struct connection *it = calloc(1, sizeof *it);
    it->socket = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(it->socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (connect(it->socket, &address, sizeof address)) err(1, "connect");
    epoll_ctl(poller, EPOLL_CTL_ADD, it->socket, &(struct epoll_event){EPOLLIN, {.ptr = it}});
    return it;
}

static void send_next(struct connection *it, FILE *requests) {
    static char *request;
    static size_t capacity;
    ssize_t length = getdelim(&request, &capacity, 0, requests) - 1;
    if (length < 0) {
        rewind(requests);
        length = getdelim(&request, &capacity, 0, requests) - 1;
    }
    if (write(it->socket, request, length) != length) err(1, "write");
}

// Says whether the reply is complete. Its head must arrive in one piece.
static int receive(struct connection *it) {
    static char buffer[256 << 10];
    ssize_t length = read(it->socket, buffer, sizeof buffer - 1);
    if (length <= 0) errx(1, "the server hung up");
    if (!it->left) {
        buffer[length] = 0;
        char *end = strstr(buffer, "\r\n\r\n"), *field = strcasestr(buffer, "\ncontent-length:");
        if (!end || !field || strncmp(buffer, "HTTP/1.1 200", 12)) errx(1, "got %.200s", buffer);
        it->left = end + 4 - buffer + atol(strchr(field, ':') + 1);
    }
    return (it->left -= length) == 0;
}

int main(int argc, char **argv) {
    if (argc != 6) errx(2, "usage: pace PORT REQUESTS CONNECTIONS RATE SECONDS");
    FILE *requests = fopen(argv[2], "rb");
    if (!requests) err(1, "%s", argv[2]);
    long connections = atol(argv[3]), sent = 0, done = 0;
    double rate = atof(argv[4]), seconds = atof(argv[5]);
    // One request on each connection comes first, and is not counted.
    long counted = 1 + rate * seconds, total = connections + counted;
    double *latencies = calloc(total, sizeof *latencies);

    // The idle connections, as a ring: `sent` is its head, and `done + connections` its tail.
    struct connection **idle = calloc(connections, sizeof *idle);
    int poller = epoll_create1(0);
    for (long i = 0; i < connections; i++) idle[i] = open_connection(atoi(argv[1]), poller);

    for (double began = now(); done < total;) {
        if (now() > began + seconds + PATIENCE_SECONDS) errx(1, "the server fell too far behind");
        double due = began + sent / rate;
        if (sent < total && sent - done < connections && due <= now()) {
            struct connection *it = idle[sent++ % connections];
            it->due = due;
            send_next(it, requests);
        }
        struct epoll_event events[EVENTS];
        for (int i = 0, ready = epoll_wait(poller, events, EVENTS, 0); i < ready; i++) {
            struct connection *it = events[i].data.ptr;
            if (receive(it)) {
                latencies[done] = (now() - it->due) * 1e6;
                idle[done++ % connections] = it;
            }
        }
    }
    latencies += connections;
    qsort(latencies, counted, sizeof *latencies, ascending);
    printf("{\"p50\": %.1f, \"p99\": %.1f}\n", latencies[counted / 2], latencies[counted * 99 / 100]);
}

"""Reading from an origin with a cloud's delays: what expiry costs, and what is fetched when.

few:      some objects of a large bucket, from an empty cache and once their TTL has passed.
all:      the same for every object of that bucket.
job:      how long a trainer waits for cached samples while their TTL passes.
prefetch: the samples that one reader gets in each round trip to a very distant origin.
ranges:   the requests and bytes that it takes to read a large object in several ways.
"""

import argparse

from far_origin_parts import expiry, prefetch, ranges

PARTS = ["few", "all", "job", "prefetch", "ranges"]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add = parser.add_argument_group("few, all and job").add_argument
    add("--objects", type=int, default=100_000, help="in the bucket")
    add("--few", type=int, default=2000, help="how many of them `few` and `job` read")
    add("--ttl", type=float, default=2, help="seconds, for `few` and `job`")
    add("--long-ttl", type=float, default=10, help="for `all`; longer than an expired pass")
    add("--rounds", type=int, default=3, help="of `few`")
    add = parser.add_argument_group("prefetch").add_argument
    add("--first-byte", type=float, default=1, help="of the origin, in seconds")
    add("--small", type=int, default=24_000, help="how many samples of 4 KiB and of 110 KiB")
    add("--large", type=int, default=96, help="how many samples of 3 MiB")
    add = parser.add_argument_group("ranges").add_argument
    add("--mebibytes", type=int, default=256, help="the size of the object")
    return parser.parse_args()


def main() -> None:
    args = arguments()
    if "few" in args.parts:
        expiry.few(args.objects, args.few, args.ttl, args.rounds)
    if "all" in args.parts:
        expiry.whole_bucket(args.objects, args.long_ttl)
    if "job" in args.parts:
        expiry.running_job(args.objects, args.few, args.ttl)
    if "prefetch" in args.parts:
        prefetch.run(args.first_byte, args.small, args.large)
    if "ranges" in args.parts:
        ranges.run(args.mebibytes)


if __name__ == "__main__":
    main()

"""Listings of the form `list-type=2`."""

import base64

from harness.gcs.documents import document, elements, error
from harness.gcs.objects import Objects, Resource
from harness.web import Reply


def list_objects(objects: Objects, bucket: str, query: dict[str, str], page_size: int) -> Reply:
    prefix = query.get("prefix", "")
    delimiter = query.get("delimiter", "")
    try:
        limit = min(int(query.get("max-keys", page_size)), page_size)
        last_sent = base64.b64decode(query.get("continuation-token", ""), validate=True).decode()
    except ValueError:
        raise error(400, "InvalidArgument", "Invalid argument.") from None

    # Keys and common prefixes share one order and one limit. A prefix has no resource.
    entries: dict[str, Resource | None] = {}
    for resource in objects.get_file_list(bucket, prefix)[0]:
        key = resource["name"]
        if key <= query.get("start-after", ""):
            continue
        if delimiter and (at := key.find(delimiter, len(prefix))) >= 0:
            entries[key[: at + len(delimiter)]] = None
        else:
            entries[key] = resource
    names = [name for name in entries if name > last_sent]
    page = names[:limit]
    truncated = 0 < len(page) < len(names)

    summary = elements(
        Name=bucket,
        Prefix=prefix,
        Delimiter=delimiter or None,
        KeyCount=len(page),
        NextContinuationToken=base64.b64encode(page[-1].encode()).decode() if truncated else None,
        IsTruncated=str(truncated).lower(),
    )
    contents = [describe(found) for name in page if (found := entries[name])]
    prefixes = [
        f"<CommonPrefixes>{elements(Prefix=name)}</CommonPrefixes>"
        for name in page
        if entries[name] is None
    ]
    return document("ListBucketResult", "".join([summary, *contents, *prefixes]))


def describe(resource: Resource) -> str:
    inner = elements(
        Key=resource["name"],
        Generation=resource["generation"],
        MetaGeneration=1,
        LastModified=resource["updated"],
        ETag=resource["etag"],
        Size=resource["size"],
    )
    return f"<Contents>{inner}</Contents>"

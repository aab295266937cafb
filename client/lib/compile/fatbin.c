#include "client/lib/compile/fatbin.h"

#include "protocol/fatbin.h"

#include <stdlib.h>
#include <string.h>

/* PTX must end with a NUL. */
static size_t padded(size_t size_bytes)
{
    return (size_bytes | 7) + 1;
}

static char *put_entry(char *at, Target target, Field image)
{
    const FatbinEntryHeader header = {
        .kind = target.ptx ? FATBIN_KIND_PTX : FATBIN_KIND_CUBIN,
        .version = FATBIN_ENTRY_VERSION,
        .header_bytes = sizeof header,
        .padded_bytes = padded(image.size_bytes),
        .sm = target.sm,
        .flags = FATBIN_FLAGS_LINUX_64 | (target.is_specific ? FATBIN_FLAG_ARCH_SPECIFIC : 0),
    };

    memcpy(at, &header, sizeof header);
    memcpy(at + sizeof header, image.data, image.size_bytes);
    return at + sizeof header + header.padded_bytes;
}

void fatbin_pack(Fields *product, const Fields *parts, bool is_exact)
{
    FatbinHeader header = {
        .magic = FATBIN_MAGIC_NUMBER, .version = 1, .header_bytes = sizeof header};

    FOR_FIELDS(image, parts, TAG_IMAGE)
        header.entries_bytes += sizeof(FatbinEntryHeader) + padded(image.size_bytes);

    char *fatbin = calloc(1, sizeof header + header.entries_bytes);
    if (!fatbin) {
        product->failed = true;
        return;
    }

    char *at = mempcpy(fatbin, &header, sizeof header);
    FOR_FIELDS(field, parts, TAG_TARGET) {
        Field image = field;
        Target target;

        memcpy(&target, field.data, sizeof target);
        target.is_specific |= is_exact;
        if (fields_next(parts, TAG_IMAGE, &image))
            at = put_entry(at, target, image);
    }
    fields_add(product, TAG_IMAGE, fatbin, at - fatbin);
    free(fatbin);
}

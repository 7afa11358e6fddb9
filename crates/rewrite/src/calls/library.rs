//! The imports whose calls make no edge, since a function in user space would not call the kernel
//! for them: the compiler's own checks, and pure functions of their arguments.
//!
//! `sort` and its like are absent on purpose. They call back, which counts as an entry from the kernel.

use std::collections::HashSet;
use std::sync::LazyLock;

/// Whole names, by kind.
const NAMES: &[&str] = &[
    // Checks that the compiler or a hardening option adds.
    "__stack_chk_fail fortify_panic __fortify_panic __fortify_report __copy_overflow mcount",
    "__list_add_valid __list_del_entry_valid",
    "__list_add_valid_or_report __list_del_entry_valid_or_report",
    // Memory.
    "memcpy memmove memset memcmp bcmp memchr memchr_inv memscan memcpy_and_pad memweight",
    "__memcpy __memmove __memset __crypto_memneq __crypto_xor",
    "clear_page_orig clear_page_rep clear_page_erms copy_page",
    // Strings.
    "strlen strnlen strcmp strncmp strcasecmp strncasecmp strcpy strncpy stpcpy strlcpy strscpy",
    "strscpy_pad sized_strscpy strcat strncat strlcat strchr strchrnul strnchr strrchr strstr",
    "strnstr strspn strcspn strpbrk strsep strim strreplace skip_spaces glob_match",
    "sysfs_streq match_string __sysfs_match_string",
    // Formatting and parsing.
    "sprintf snprintf scnprintf vsprintf vsnprintf vscnprintf sscanf vsscanf string_get_size",
    "simple_strtol simple_strtoul simple_strtoll simple_strtoull memparse get_option get_options",
    "kstrtobool kstrtoint kstrtouint kstrtoll kstrtoull _kstrtol _kstrtoul",
    "kstrtos8 kstrtou8 kstrtos16 kstrtou16",
    "match_token match_int match_uint match_u64 match_octal match_hex match_wildcard match_strlcpy",
    "hex_to_bin hex2bin bin2hex hex_dump_to_buffer mac_pton in_aton in4_pton in6_pton",
    "uuid_parse guid_parse uuid_is_valid bitmap_parse bitmap_parselist",
    // Bits and arithmetic.
    "bitmap_find_next_zero_area_off bitmap_from_arr32 bitmap_to_arr32 _bcd2bin _bin2bcd",
    "gcd lcm lcm_not_zero int_sqrt int_pow intlog2 intlog10 reciprocal_value iter_div_u64_rem",
    "rational_best_approximation",
    "__msecs_to_jiffies __usecs_to_jiffies jiffies_to_msecs jiffies_to_usecs",
    // Checksums and hashes.
    "crc8 crc16 crc_ccitt crc_itu_t crc7_be crc32_le crc32_be __crc32c_le __crc32c_le_shift",
    "csum_partial csum_ipv6_magic ip_compute_csum xxh32 xxh64 __siphash_unaligned",
    // Red-black trees.
    "rb_insert_color rb_erase rb_first rb_last rb_next rb_prev rb_replace_node",
    "rb_first_postorder rb_next_postorder",
];

/// The starts of the names of whole families.
const PREFIXES: &[&str] = &[
    "__ubsan_handle_",
    "__asan_",
    "__tsan_",
    "__sanitizer_cov_",
    "__read_overflow",
    "__write_overflow",
    "__sw_hweight",
    "__bitmap_",
    "_find_first_",
    "_find_next_",
    "_find_last_",
    "__find_nth_",
    "siphash_",
];

/// Whether a call of this import makes no edge.
pub fn contains(name: &str) -> bool {
    static WHOLE: LazyLock<HashSet<&str>> =
        LazyLock::new(|| NAMES.iter().flat_map(|line| line.split(' ')).collect());
    WHOLE.contains(name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

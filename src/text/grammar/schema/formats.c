/* The values of `format` that are enforced. Each pattern has the usual texts of its kind, which validators agree on. */
#include "text/grammar/schema/compiler.h"

#define LEAP_PAIR "(0[48]|[2468][048]|[13579][26])"
#define DATE                                                                                                \
    "([1-9][0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|" \
    "([1-9][0-9]" LEAP_PAIR "|([2468][048]|[13579][26])00)-02-29)"
#define CLOCK "([01][0-9]|2[0-3]):[0-5][0-9]"
#define TIME CLOCK ":[0-5][0-9](\\.[0-9]{1,9})?(Z|[+-]" CLOCK ")"
#define AMOUNT "[0-9]{1,5}"
#define SOME(a, b, c) "(?=[0-9])(" AMOUNT a ")?(" AMOUNT b ")?(" AMOUNT c ")?"
#define DURATION "P(" SOME("Y", "M", "D") "|(" SOME("Y", "M", "D") ")?T" SOME("H", "M", "S") "|" AMOUNT "W)"

#define HEX "[0-9a-fA-F]"
#define UUID(version, variant) HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}"
#define BYTE "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
#define IPV4 BYTE "(\\." BYTE "){3}"
#define GROUP HEX "{1,4}"
#define GROUPS(more) GROUP "(:" GROUP "){" more "}"
#define GAP(before, after) GROUPS(before) "::(" GROUPS("0," after) ")?|"
#define IPV6                                                                                \
    "(" GAP("0", "5") GAP("1", "4") GAP("2", "3") GAP("3", "2") GAP("4", "1") GAP("5", "0") \
        GROUPS("6") "::|"                                                                   \
                    "::(" GROUPS("0,6") ")?|" GROUPS("7") ")"
#define IPV4_INTERFACE IPV4 "/(3[0-2]|[12]?[0-9])"
#define IPV6_INTERFACE IPV6 "/(12[0-8]|1[01][0-9]|[1-9]?[0-9])"

/* A label has no two hyphens in a row, which would mark Punycode. The last one is not a number. */
#define LABEL "[A-Za-z0-9](-?[A-Za-z0-9])*"
#define SHORT_LABELS "(?![A-Za-z0-9-]{64})"
#define HOST "(" SHORT_LABELS LABEL "\\.)*" SHORT_LABELS "[A-Za-z](-?[A-Za-z0-9])*"
#define ATOM "[A-Za-z0-9_%+'-]+"
#define EMAIL "(?![^@]{65})" ATOM "(\\." ATOM ")*@(" SHORT_LABELS LABEL "\\.)+[A-Za-z]{2,24}"
#define URI_CHARACTER(more) "([A-Za-z0-9._~!$&'()*+,;=@" more "-]|%" HEX HEX ")"
#define QUERY "(\\?" URI_CHARACTER(":/?") "*)?(#" URI_CHARACTER(":/?") "*)?"
#define PORT "(:([1-5][0-9]{4}|6[0-4][0-9]{3}|[1-9][0-9]{0,3}))?"
#define PATH "(/" URI_CHARACTER(":/") "*)?"
#define AUTHORITY "//([A-Za-z0-9._~-]+(:[A-Za-z0-9._~-]+)?@)?((" LABEL "\\.)*[A-Za-z](-?[A-Za-z0-9])*|" IPV4 ")" PORT
#define URI                                       \
    "((?!file:)[a-z][a-z0-9+.-]*:" AUTHORITY PATH \
    "|file:///" URI_CHARACTER(":/") "*|(mailto|urn|tel|data):" URI_CHARACTER(":") URI_CHARACTER(":/") "*)" QUERY
#define URI_REFERENCE "(" URI "|(" AUTHORITY PATH "|(?!//)" URI_CHARACTER("") "*" PATH ")" QUERY ")"
#define BASE64(more) "([A-Za-z0-9" more "]{4})*([A-Za-z0-9" more "]([AQgw]==|[A-Za-z0-9" more "][AEIMQUYcgkosw048]=))?"

#define WHOLE(pattern) "^(" pattern ")\\z"

static const kerf_string_format formats[] = {
    {"date", WHOLE(DATE), KERF_UNBOUNDED, false},
    {"time", WHOLE(TIME), KERF_UNBOUNDED, false},
    {"date-time", WHOLE(DATE "T" TIME), KERF_UNBOUNDED, false},
    {"duration", WHOLE(DURATION), KERF_UNBOUNDED, true},
    {"uuid", WHOLE(UUID(HEX, HEX)), KERF_UNBOUNDED, false},
    {"uuid1", WHOLE(UUID("1", "[89abAB]")), KERF_UNBOUNDED, false},
    {"uuid3", WHOLE(UUID("3", "[89abAB]")), KERF_UNBOUNDED, false},
    {"uuid4", WHOLE(UUID("4", "[89abAB]")), KERF_UNBOUNDED, false},
    {"uuid5", WHOLE(UUID("5", "[89abAB]")), KERF_UNBOUNDED, false},
    {"uuid7", WHOLE(UUID("7", "[89abAB]")), KERF_UNBOUNDED, false},
    {"ipv4", WHOLE(IPV4), KERF_UNBOUNDED, false},
    {"ipv6", WHOLE(IPV6), KERF_UNBOUNDED, false},
    {"ipvanyaddress", WHOLE(IPV4 "|" IPV6), KERF_UNBOUNDED, false},
    {"ipv4interface", WHOLE(IPV4_INTERFACE), KERF_UNBOUNDED, false},
    {"ipv6interface", WHOLE(IPV6_INTERFACE), KERF_UNBOUNDED, false},
    {"ipvanyinterface", WHOLE(IPV4_INTERFACE "|" IPV6_INTERFACE), KERF_UNBOUNDED, false},
    {"hostname", WHOLE(HOST), 253, true},
    {"email", WHOLE(EMAIL), 254, true},
    {"name-email", WHOLE("[A-Za-z]+( [A-Za-z]+)* <" EMAIL ">"), 254, false},
    {"uri", WHOLE(URI), KERF_UNBOUNDED, false},
    {"url", WHOLE(URI), KERF_UNBOUNDED, false},
    {"uri-reference", WHOLE(URI_REFERENCE), KERF_UNBOUNDED, false},
    {"json-pointer", WHOLE("(/([^~]|~[01])*)?"), KERF_UNBOUNDED, false},
    {"byte", WHOLE(BASE64("+/")), KERF_UNBOUNDED, false},
    {"base64", WHOLE(BASE64("+/")), KERF_UNBOUNDED, false},
    {"base64url", WHOLE(BASE64("_-")), KERF_UNBOUNDED, true},
};

const kerf_string_format *kerf_string_format_named(const char *name) {
    for (size_t i = 0; name && i < KERF_COUNT(formats); i++)
        if (strcmp(name, formats[i].name) == 0) return &formats[i];
    return NULL;
}

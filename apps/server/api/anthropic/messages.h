/* What the request and the reply of Anthropic's Messages share. */
#ifndef KERF_SERVER_API_ANTHROPIC_MESSAGES_H
#define KERF_SERVER_API_ANTHROPIC_MESSAGES_H

/* Starts the signature of a thinking block whose text is omitted. The text follows in hex, so that the model gets its
   reasoning back with the next request. */
#define SRV_SIGNATURE_START "kerf1-"

#endif

#!/bin/sh
# Writes ca.pem, cert.pem and key.pem for one cluster into a folder, unless it has ones that last another day.
# Dask trusts whatever the authority signed and checks no host names, so each cluster gets an authority
# of its own, whose key is thrown away.
set -eu
umask 077
mkdir -p "${1:?usage: make-certificates.sh FOLDER}"
cd "$1"
if [ -f cert.pem ] && openssl x509 -in cert.pem -noout -checkend 86400 >/dev/null; then
    exit 0
fi
authority=$(mktemp)
trap 'rm -f "$authority"' EXIT

certify() {
    openssl req -x509 -config /dev/null -days 365 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc "$@"
}
certify -subj "/CN=dnorm authority" -keyout "$authority" -out ca.pem \
    -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign \
    -addext subjectKeyIdentifier=hash
certify -subj "/CN=dnorm member" -keyout key.pem -out cert.pem -CA ca.pem -CAkey "$authority" \
    -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
    -addext authorityKeyIdentifier=keyid

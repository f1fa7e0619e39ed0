import { execFileSync } from 'node:child_process'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { scratch } from '../support/files.js'

/** A folder with a new authority, `ca.pem`, and `NAME.pem` and `NAME.key` for each `{ NAME: subjectAltName }`. */
export function makeCertificates(names) {
  const dir = scratch()
  const openssl = (words) => execFileSync('openssl', words.split(' '), { cwd: dir, stdio: 'pipe' })
  const newKey = (name) => openssl(`ecparam -name prime256v1 -genkey -noout -out ${name}.key`)
  writeFileSync(join(dir, 'ca.cnf'), '[req]\ndistinguished_name=dn\n[dn]\n[ca]\nbasicConstraints=critical,CA:TRUE\n')
  newKey('ca')
  openssl('req -x509 -sha256 -config ca.cnf -extensions ca -key ca.key -subj /CN=authority -out ca.pem')
  for (const [name, altName] of Object.entries(names)) {
    newKey(name)
    writeFileSync(join(dir, 'extensions'), `subjectAltName=${altName}\nextendedKeyUsage=serverAuth,clientAuth\n`)
    openssl(`req -new -config ca.cnf -key ${name}.key -subj /CN=${name} -out request`)
    openssl(
      `x509 -req -sha256 -in request -CA ca.pem -CAkey ca.key -CAcreateserial -extfile extensions -out ${name}.pem`,
    )
  }
  return dir
}

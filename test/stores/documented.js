import * as fs from 'node:fs'
import { join } from 'node:path'

export const deployment = fs.readFileSync(join(import.meta.dirname, '../../docs/deployment.md'), 'utf8')

/** A server's users: `admin`, and one whom the documented permissions hold to the namespace of its own name. */
export function documentedUsers(name) {
  const row = (label) => [...deployment.match(new RegExp(`^\\| ${label}.*\\| (.*) \\|$`, 'm'))[1].matchAll(/`(.*?)`/g)]
  const parts = [...Array.from({ length: 8 }, (_, index) => `j${index}`), 'records', 'blobs']
  const allow = (...labels) => {
    const subjects = labels.flatMap(row).flatMap(([, subject]) => parts.map((part) => subject.replace('PART', part)))
    return JSON.stringify([...new Set(subjects)]).replaceAll('NS', name)
  }
  const permissions = `{ publish: ${allow('Publish ', 'Publish,')}, subscribe: ${allow('Subscribe')} }`
  const users = `{ user: admin, password: admin }, { user: ${name}, password: ${name}, permissions: ${permissions} }`
  return `authorization { users: [${users}] }`
}

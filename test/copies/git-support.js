import { join } from 'node:path'
import { diff, EMPTY_REF } from 'belay'
import { scratch, writeTree } from '../support/files.js'
import { git } from '../workspace/support.js'

// Belay reads the user's git settings, so these tests bring their own.
export const home = scratch()
Object.assign(process.env, { HOME: home, XDG_CONFIG_HOME: join(home, '.config'), GIT_CONFIG_NOSYSTEM: '1' })
delete process.env.GIT_CONFIG_GLOBAL

/** A repository with one commit, of what is not ignored and of the `forced` files. */
export function repository(files, { forced = [], init = [], dir } = {}) {
  const root = writeTree(files, dir)
  git(root, 'init', '--template=', '-b', 'main', ...init)
  git(root, 'add', '.')
  if (forced.length > 0) git(root, 'add', '-f', ...forced)
  git(root, 'commit', '--allow-empty', '-m', 'First')
  return root
}

export const pathsOf = (changes) => changes.map(({ path }) => path)

/** The files of a snapshot, outside any `.git`. */
export const filesIn = async (store, ref, options) =>
  pathsOf(await diff(store, EMPTY_REF, ref, options)).filter((path) => !path.split('/').includes('.git'))

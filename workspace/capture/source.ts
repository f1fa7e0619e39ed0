import { createHmac } from 'node:crypto'
import { isAbsolute, normalize, relative, resolve } from 'node:path'
import { captureKey } from '../../store-adapters/capture-key.js'
import type { Store } from '../../store-adapters/store.js'
import { findFolder, identityOf } from '../disk/folders.js'
import { isAbsolutePath, isWithin } from '../format/names.js'

/** The folder that some files were first captured from. Every copy of them inherits it. */
export interface Source {
  /** Its real path, then any other spellings by which it was reached. */
  readonly paths: readonly [string, ...string[]]
  readonly identity: string
  /** Proves that this store captured those paths itself. An imported archive could name any path. */
  readonly signature: string
}

export function isSource(value: unknown): value is Source {
  const { paths, identity, signature } = Object(value) as Record<string, unknown>
  const hasPaths = Array.isArray(paths) && paths.length > 0 && paths.every(isAbsolutePath)
  return hasPaths && typeof identity === 'string' && typeof signature === 'string'
}

const signatureOf = async (store: Store, paths: readonly string[]) =>
  createHmac('sha256', await captureKey(store))
    .update(JSON.stringify(paths))
    .digest('base64url')

export const isSigned = async (store: Store, { paths, signature }: Source) =>
  signature === (await signatureOf(store, paths))

/** A folder as a source. Tools write down the path that they were given, which may lead through a link. */
export async function sourceAt(store: Store, dir: string): Promise<Source> {
  const root = findFolder(dir) ?? dir
  const { PWD = '' } = process.env
  const asInShell = isAbsolute(PWD) && findFolder(PWD)
  const spellings = asInShell ? [dir, resolve(PWD, relative(asInShell, dir))] : [dir]
  const others = new Set(spellings.filter((path) => path !== root && findFolder(path) === root))
  const paths = [root, ...others] as const
  return { paths, identity: identityOf(root) ?? '', signature: await signatureOf(store, paths) }
}

/** An absolute link into the tree is stored as leading into the source, and written as leading into the copy. */
export interface Links {
  toDisk(target: string): string
  toStored(target: string): string
}

/** Has no effect in a path. A link in a copy repeats it to record which of the source's `paths` it used. */
const SPELLING = '//.'

const leadsInto = (folder: string, target: string) =>
  isWithin(target, folder) && isWithin(normalize(target), normalize(folder))

export function linksIn(root: string, { paths }: Source, formerRoots: readonly string[] = []): Links | undefined {
  if (root === paths[0]) return undefined
  const spellings = paths.map((path, index) => ({ stored: path, onDisk: root + SPELLING.repeat(index) }))
  const formers = formerRoots.map((onDisk) => ({ stored: paths[0], onDisk }))
  const longestFirst = [...spellings.toReversed(), ...formers]
  return {
    toDisk(target) {
      const found = spellings.find(({ stored }) => leadsInto(stored, target))
      return found ? found.onDisk + target.slice(found.stored.length) : target
    },
    toStored(target) {
      const found = longestFirst.find(({ onDisk }) => leadsInto(onDisk, target))
      return found ? found.stored + target.slice(found.onDisk.length) : target
    },
  }
}

import { SessionOptionError } from '../errors.js'
import type { Strategy } from './strategy.js'

/** A person's folder, in which any number of sessions work at once. */
export const shared: Strategy = {
  isOwn: false,
  isShared: true,
  isExclusive: false,

  async checkSeed() {
    throw new SessionOptionError(
      'seed_on_shared_root',
      'A shared root cannot be seeded. Use the per-session placement.',
    )
  },
  acquire: async (_, root) => ({ root }),
  recover: async (_, root) => ({ root, isBare: false }),
  release: async () => false,
}

taggers: [bpn_lite, lorentznet, part]
preset: small
